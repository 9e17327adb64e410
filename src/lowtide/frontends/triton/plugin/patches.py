"""Holds every change that Lowtide makes to Triton's front end, for which a back end has no hooks.

Importing this module makes them, so they are made once whatever the threads do. Kernels for a GPU keep their meaning.
"""

import ast
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import triton.language as tl
from triton.compiler.code_generator import CodeGenerator, flatten_values_to_ir
from triton.compiler.compiler import ASTSource
from triton.language import standard
from triton.language.core import base_value
from triton.language.semantic import TritonSemantic
from triton.runtime.autotuner import Autotuner
from triton.runtime.driver import driver
from triton.runtime.jit import ConstexprFunction, JITCallable

from lowtide.errors import Position, located
from lowtide.float_modes import default_modes
from lowtide.frontends.triton import hint_marks
from lowtide.frontends.triton.plugin import hints, ranges, sorting
from lowtide.frontends.triton.plugin.options import Options
from lowtide.frontends.triton.plugin.tuning import Round

Method = Callable[..., Any]
_parsing = threading.RLock()
differences: ContextVar[list[str] | None] = ContextVar("differences", default=None)
"""While a kernel is compiled for a GPU, this list collects each read of a value that Lowtide would have corrected."""


def _replaces(owner: type, name: str) -> Callable[[Method], None]:
    """Replaces a method by a function that takes the original first."""

    def install(replacement: Method) -> None:
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *args, **keywords: replacement(original, *args, **keywords)))

    return install


def _is_for_cpu(generator: Any) -> bool:
    return isinstance(generator.builder.options, Options)


@_replaces(JITCallable, "parse")
def _parse(original: Method, function: Any) -> Any:
    """In Python 3.11, `ast.parse` raises `SystemError` if another thread enters it during a garbage collection."""
    with _parsing:
        return original(function)


def _call_on_host(self: Any, *arguments: Any, **keywords: Any) -> Any:
    """Wrappers call `triton.cdiv` before most launches, and its own way to plain integers takes over a microsecond."""
    for argument in arguments:
        if type(argument) is not int:
            break
    else:
        if not keywords:
            return self.fn(*arguments)
    return _call_anywhere(self, *arguments, **keywords)


_call_anywhere, ConstexprFunction.__call__ = ConstexprFunction.__call__, _call_on_host


@_replaces(ASTSource, "hash")
def _hash(original: Method, source: Any) -> Any:
    """The key holds constants as text, and a process that flushes subnormals would print one as zero."""
    with default_modes():
        return original(source)


@_replaces(ASTSource, "make_ir")
def _make_ir(original: Method, *arguments: Any, **keywords: Any) -> Any:
    with default_modes():
        return original(*arguments, **keywords)


@_replaces(Autotuner, "prune_configs")
def _prune_configs(original: Method, tuner: Any, *arguments: Any, **keywords: Any) -> Any:
    """Begins a round, since this is how the autotuner lists the configs that it is about to time."""
    configs = original(tuner, *arguments, **keywords)
    tuner.lowtide_round = Round(tuner.fn, configs) if driver.active.get_current_target().backend == "cpu" else None
    return configs


@_replaces(Autotuner, "_bench")
def _bench(original: Method, tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
    measure = partial(original, tuner, *args, config=config, **kwargs)
    if not hasattr(tuner, "lowtide_round") and getattr(tuner, "nargs", None) is not None:
        tuner.prune_configs(kwargs)  # This round's first config was the first kernel, and so imported these patches.
    current = getattr(tuner, "lowtide_round", None)
    return current.time(config, measure, args, kwargs) if current else measure()


def _hint(name: str, original: Method, semantic: Any, x: Any, numbers: list[int]) -> Any:
    result = original(semantic, x, numbers)
    if _is_for_cpu(semantic):
        hints.mark(semantic, name, x, numbers)
    return result


for _name in hint_marks.NAMES:
    _replaces(TritonSemantic, _name)(partial(_hint, _name))


@_replaces(CodeGenerator, "_find_carries")
def _find_carries(original: Method, self: Any, loop: ast.AST, live: dict[str, Any], ignore: Any = frozenset()) -> Any:
    """Also carries a loop variable that starts out as another one.

        previous = current
        for _ in range(n):
            previous, current = current, current + 1

    Triton runs the body once and carries the names whose values changed. Here `previous` changes only in the second
    iteration, so it would keep its first value.
    """
    names, handles, types = original(self, loop, live, ignore)
    assigned = {node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    for name in sorted(assigned - {*names, *ignore}):
        own = flatten_values_to_ir([live[name]]) if isinstance(live.get(name), base_value) else []
        if not any(handle in handles for handle in own):
            continue
        if _is_for_cpu(self):
            names, handles, types = [*names, name], [*handles, *own], [*types, live[name].type]
        else:
            _distrust(self, name, live[name], "starts as a copy, so Triton does not carry it through the loop")
    return names, handles, types


def _distrust(generator: Any, name: str, value: Any, reason: str) -> None:
    """Notes that a variable is wrong on a GPU for as long as it holds this value."""
    vars(generator).setdefault("lowtide_distrusted", []).append((name, value, reason))


@_replaces(CodeGenerator, "visit_Name")
def _visit_name(original: Method, self: Any, node: ast.Name) -> Any:
    value = original(self, node)
    if (found := differences.get()) is not None:
        for name, wrong, reason in vars(self).get("lowtide_distrusted", ()):
            if name == node.id and value is wrong:
                position = Position(self.file_name, self.begin_line + node.lineno, node.col_offset + 1)
                found.append(located(position, f"the GPU will differ: '{name}' {reason}"))
    return value


@_replaces(CodeGenerator, "call_JitFunction")
def _call(original: Method, self: Any, function: Any, args: Any, kwargs: Any, *rest: Any, **more: Any) -> Any:
    """Calls the sorting network's loops in place of its unrolled form."""
    if _is_for_cpu(self) and function is standard._bitonic_merge_hypercube:
        function = sorting.merge_hypercube
    elif _is_for_cpu(self) and function is standard.sort_impl:
        given = function.signature.bind(*args, **kwargs).arguments
        x, k, axis = (tl.core._unwrap_if_constexpr(given.get(name)) for name in ("x", "k", "dim"))
        if k is None and x.shape and x.shape[-1] > 1 and axis in (None, len(x.shape) - 1):
            function, args, kwargs = sorting.sort_rows, [x, given.get("descending", tl.constexpr(False))], {}
    return original(self, function, args, kwargs, *rest, **more)


@dataclass
class LowtideAction(ast.AST):
    """The front end visits this node by calling a function. It serves as an expression or as a statement."""

    run: Callable[[], Any]


CodeGenerator.visit_LowtideAction = lambda self, node: node.run()


def _known(value: Any) -> Any:
    return LowtideAction(lambda: value)


@_replaces(CodeGenerator, "visit_For")
def _visit_for(original: Method, self: Any, loop: Any) -> None:
    """Gives Triton the loop in a form that counts upwards, and leaves the variable with its last value afterwards."""
    if self.visit(loop.iter.func) not in (range, tl.range):
        original(self, loop)
        return
    if not _is_for_cpu(self):
        original(self, loop)
        _distrust(self, loop.target.id, self.lscope.get(loop.target.id), "has no defined value after its loop")
        return
    arguments, keywords = [*map(self.visit, loop.iter.args)], dict(map(self.visit, loop.iter.keywords))
    given = tl.range(*arguments, **keywords)
    counted = ranges.counted(self.semantic, given.start, given.end, given.step)
    name = loop.target.id
    last = f"{name}.last.{len(self.scf_stack)}"
    self.set_value(last, self.lscope[name] if counted.can_hold(self.lscope.get(name)) else counted.start)

    def enter() -> None:
        self.set_value(name, counted.variable(self.lscope[name]))
        leave()

    def leave() -> None:
        if counted.can_hold(self.lscope[name]):
            self.set_value(last, self.lscope[name])

    hints = [ast.keyword(key, _known(value)) for key, value in keywords.items() if key not in ("arg1", "arg2", "step")]
    iterator = ast.Call(_known(tl.range), [*map(_known, counted.bounds)], hints)
    statements: list[Any] = [LowtideAction(enter), *loop.body, LowtideAction(leave)]
    original(self, ast.copy_location(ast.For(loop.target, iterator, statements, loop.orelse), loop))
    self.set_value(name, self.lscope.pop(last))
    del self.local_defs[last]
