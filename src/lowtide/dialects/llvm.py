"""The ops of MLIR's `llvm` dialect that the compiler's own lowerings make. `llvm_module` has the rest."""

from typing import Any

from xdsl.parser import Parser

from lowtide.dialects import llvm_types
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.properties import (
    ANY,
    I32,
    I32_ARRAY,
    I64,
    I64_ARRAY,
    STRING,
    SYMBOL,
    TYPE,
    UNIT,
    bit_set,
    enum,
)
from lowtide.dialects.spec import Effect, define, prop
from lowtide.dialects.vector import shuffle_result

POINTER = llvm_types.pointer()
DYNAMIC_INDEX = -(2**31)
ORDERING = enum("not_atomic unordered monotonic _ acquire release acq_rel seq_cst", width=64)
ATOMIC_OPERATION = enum("xchg add sub _and nand _or _xor max min umax umin fadd fsub fmax fmin", width=64)
_NO_WRAP = bit_set(inbounds=3, nusw=2, nuw=4)

_READ: dict[str, Any] = {"effect": Effect.READ}
_WRITE: dict[str, Any] = {"effect": Effect.WRITE}
ACCESS: dict[str, Any] = {
    "alignment": I64,
    "volatile_": UNIT,
    "ordering": ORDERING,
    "syncscope": STRING,
    "nontemporal": UNIT,
    "invariant": UNIT,
    "invariantGroup": UNIT,
}
"""The properties of a load or store, here and in `ptr`."""
VOLATILE, ATOMIC = "{ volatile @volatile_ }", "{ atomic @ordering }"
INVARIANT = "{ invariant @invariant } { invariant_group @invariantGroup }"


def indices(gep: Operation) -> list[int | Value]:
    dynamic = iter(gep.operands[1:])
    return [next(dynamic) if entry == DYNAMIC_INDEX else entry for entry in prop(gep, "rawConstantIndices")]


class _GetElementPointer(Operation):
    def print(self, printer: Any) -> None:
        listed = ", ".join(str(n) if isinstance(n, int) else printer.name_of(n) for n in indices(self))
        flags = _NO_WRAP.show(prop(self, "noWrapFlags", ()))
        printer.print_string(f"{' ' if flags else ''}{flags} {printer.name_of(self.operands[0])}[{listed}]")
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)
        printer.print_string(f", {printer.text_of(self.properties['elem_type'])}")

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        start = parser.pos
        flags = _NO_WRAP.parse(parser) if parser._current_token.text in _NO_WRAP.keywords else ()
        base = parser.parse_unresolved_operand()
        entries = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parser.parse_optional_unresolved_operand() or parser.parse_integer()
        )
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        signature = parser.parse_function_type()
        parser.parse_punctuation(",")
        properties = {
            "elem_type": parser.parse_type(),
            "noWrapFlags": _NO_WRAP.encode(flags),
            "rawConstantIndices": I32_ARRAY.encode(tuple(n if isinstance(n, int) else DYNAMIC_INDEX for n in entries)),
        }
        operands = [base, *(entry for entry in entries if not isinstance(entry, int))]
        return cls.create(
            operands=parser.resolve_operands(operands, signature.inputs.data, start),
            result_types=signature.outputs.data,
            properties=properties,
            attributes=attributes,
        )


define(
    "llvm.getelementptr",
    "base: P, indices*: Ts -> R",
    base=_GetElementPointer,
    elem_type=TYPE,
    rawConstantIndices=I32_ARRAY,
    noWrapFlags=_NO_WRAP,
)
for _name in ("ptrtoint", "inttoptr", "addrspacecast", "bitcast"):
    define(f"llvm.{_name}", "x: T -> U", "$x attrs : T to U", elementwise=_name != "bitcast")
define("llvm.load", "ptr: P -> T", f"{VOLATILE} $ptr {ATOMIC} {INVARIANT} attrs : P -> T", **ACCESS, **_READ)
define(
    "llvm.store", "value: T, ptr: P", f"{VOLATILE} $value , $ptr {ATOMIC} {INVARIANT} attrs : T , P", **ACCESS, **_WRITE
)
for _name in ("load", "gather"):
    define(
        f"llvm.intr.masked.{_name}",
        "ptr: P, mask: bool(T), other: T -> T",
        "$ptr , $mask , $other attrs : fn",
        alignment=I32,
        **_READ,
    )
for _name in ("store", "scatter"):
    define(
        f"llvm.intr.masked.{_name}",
        "value: T, ptr: P, mask: M",
        "$value , $ptr , $mask attrs : T , M into P",
        alignment=I32,
        **_WRITE,
    )
define(
    "llvm.atomicrmw",
    "ptr: P, value: T -> T",
    "@bin_op $ptr , $value @ordering attrs : P , T",
    bin_op=ATOMIC_OPERATION,
    ordering=ORDERING,
    **_WRITE,
)
define("llvm.fence", "", "@ordering attrs", ordering=ORDERING, **_WRITE)
define("llvm.intr.fmuladd", "x: T, y: T, z: T -> T", "( $x , $y , $z ) attrs : fn", elementwise=True)
define("llvm.call_intrinsic", "args*: Ts -> Us", "@intrin ( $args ) attrs : fn", intrin=STRING)
# Without a callee, it calls its first operand.
define("llvm.call", "args*: Ts -> Us", "{ @callee } ( $args ) attrs : fn", callee=SYMBOL, **_WRITE)
define("llvm.mlir.addressof", "-> P", "@global_name attrs : P", global_name=SYMBOL)
define("llvm.mlir.constant", "-> T", "( @value ) attrs : T", value=ANY)
for _name in ("zero", "poison", "undef"):
    define(f"llvm.mlir.{_name}", "-> T", "attrs : T")


def _member(bindings: Any, properties: Any) -> Any:
    return llvm_types.member(bindings["A"][0], I64_ARRAY.decode(properties["position"]))


define("llvm.extractvalue", "whole: A -> R", "$whole ~ @position attrs : A", infer=_member, position=I64_ARRAY)
define(
    "llvm.insertvalue",
    "whole: A, value: R -> A",
    "$value , $whole ~ @position attrs : A",
    infer=_member,
    position=I64_ARRAY,
)
define(
    "llvm.alloca",
    "count: T -> P",
    "$count x @elem_type attrs : fn",
    elem_type=TYPE,
    alignment=I64,
    **_READ,
)
define("llvm.insertelement", "vector: V, value: element(V), at: I -> V", "$value , $vector [ $at : I ] attrs : V")
define("llvm.extractelement", "vector: V, at: I -> element(V)", "$vector [ $at : I ] attrs : V")
define(
    "llvm.shufflevector",
    "a: A, b: A -> R",
    "$a , $b @mask attrs : A",
    infer=shuffle_result,
    mask=I32_ARRAY,
)
