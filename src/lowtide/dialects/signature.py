"""An op's signature names its operands and relates their types:

    "condition: bool(T), yes: T, no: T -> T"

`name?` is optional and `name*` variadic. A type is a fixed one (`index`), a variable (`T`), a
variable for a list of types (`Ts`), or a function of a variable (`bool(T)`). The parser uses the
signature to infer the types that the text leaves out, and the verifier to check them all.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.dialects.core import Type

Bindings = dict[str, list[Type]]

FIXED_TYPES: dict[str, Type] = {"index": types.index, "i1": types.i1, "i32": types.i32, "i64": types.i64}
TYPE_FUNCTIONS: dict[str, Callable[[Type], Type]] = {
    "bool": lambda type: types.like(type, types.i1),
    "element": types.element,
}

_SLOT = re.compile(r"(?:(\w+)([?*]?): )?(?:(\w+)\()?(\w+)\)?")


@dataclass(frozen=True)
class SignatureSlot:
    name: str
    arity: str
    """How many values the slot takes: "" for one, "?" for at most one, and "*" for any number."""
    function: str | None
    variable: str

    @property
    def is_list(self) -> bool:
        return self.variable.endswith("s")

    def types(self, bindings: Bindings, count: int) -> list[Type]:
        """Returns the types of the `count` values in this slot."""
        if count == 0 and not self.is_list:
            return []
        bound = [FIXED_TYPES[self.variable]] if self.variable in FIXED_TYPES else bindings.get(self.variable, [])
        if self.function:
            bound = [TYPE_FUNCTIONS[self.function](type) for type in bound]
        return bound if self.is_list else bound * count

    def bind(self, bindings: Bindings, actual: Sequence[Type]) -> None:
        if self.function is None and actual and self.variable not in FIXED_TYPES:
            bindings.setdefault(self.variable, list(actual if self.is_list else actual[:1]))


def parse_slots(text: str) -> tuple[SignatureSlot, ...]:
    slots = []
    for part in filter(None, map(str.strip, text.split(","))):
        match = _SLOT.fullmatch(part)
        assert match, part
        name, arity, function, variable = match.groups()
        slots.append(SignatureSlot(name or "", arity or ("*" if variable.endswith("s") else ""), function, variable))
    return tuple(slots)
