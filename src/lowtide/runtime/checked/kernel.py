"""A kernel that was compiled to call the monitor."""

from collections.abc import Callable, Sequence
from typing import Any

from lowtide.runtime.checked import layout
from lowtide.runtime.checked.launch import Call, Launch
from lowtide.runtime.checked.layout import CheckedCode
from lowtide.runtime.kernel import Kernel, Stop, Support, Variant
from lowtide.runtime.loader import Library


class MonitoredCode:
    """Holds the variants of a kernel for one set of checks."""

    def __init__(
        self, build: Callable[[frozenset[str]], CheckedCode], monitor: Library, checks: frozenset[str]
    ) -> None:
        self._build, self._monitor, self.checks = build, monitor, checks
        self._variants: dict[frozenset[str], tuple[CheckedCode, Variant]] = {}

    def under(self, assumptions: frozenset[str]) -> tuple[CheckedCode, Variant]:
        if assumptions not in self._variants:
            code, imports = self._build(assumptions), {name: self._monitor.address(name) for name in layout.FUNCTIONS}
            self._variants[assumptions] = code, Variant(code.executable, assumptions, imports)
        return self._variants[assumptions]


class MonitoredKernel(Kernel):
    """Launches a kernel on some arguments, whose shapes and strides the slots of a frame do not hold."""

    def __init__(
        self, name: str, code: MonitoredCode, support: Support, names: Sequence[str], arguments: Sequence[Any]
    ) -> None:
        self._code, self._names, self._arguments = code, names, arguments
        super().__init__(name, lambda assumptions: code.under(assumptions)[0].executable, support)

    def _variant(self, assumptions: frozenset[str]) -> Variant:
        return self._code.under(assumptions)[1]

    def _run(
        self, variant: Variant, x: int, y: int, z: int, slots: bytes, together: bool, own: Sequence[bytearray] = ()
    ) -> Stop | None:
        call = Call(self.name, (x, y, z), slots, self._names, self._arguments, self._code.checks)
        return Launch(call, *self._code.under(variant.assumptions), self._support).run()
