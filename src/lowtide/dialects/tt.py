"""Triton's `tt` dialect, as it stands once tensor descriptors have been rewritten to pointers."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Data, ParametrizedAttribute, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from lowtide.dialects import types
from lowtide.dialects.control import Function, adopt_function
from lowtide.dialects.core import Attribute, Operation, Type
from lowtide.dialects.properties import ANY, BOOL, I32, I32_ARRAY, STRING, SYMBOL, UNIT, Codec, attribute, enum
from lowtide.dialects.signature import TYPE_FUNCTIONS
from lowtide.dialects.spec import Effect, define


@attribute
class PointerType(ParametrizedAttribute, TypeAttribute):
    name = "tt.ptr"
    pointee: Attribute

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            pointee = parser.parse_type()
            if parser.parse_optional_punctuation(","):
                parser._consume_token()  # A CPU has one address space.
        return [pointee]

    def print_parameters(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(self.pointee)


@attribute
class CachePolicy(Data[str]):
    """Holds hints for a GPU's caches. Triton 3.9 writes them this way, and 3.7 and 3.8 as keywords of the op."""

    name = "tt.cache_policy"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        def entry() -> str:
            return f"{parser.parse_identifier()} {parser.parse_punctuation('=')} {parser.parse_identifier()}"

        return ", ".join(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, entry))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class _LoopHint(Data[str]):
    """Stands for the attribute that `disable_licm=True` puts on a loop. It is parsed and has no effect."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parser._parse_dialect_symbol_body()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


for _name in ("llvm.loop_licm", "llvm.loop_annotation"):
    attribute(type("LoopHint", (_LoopHint,), {"name": _name}))


def is_pointer(type: Type) -> bool:
    return types.element(type).__class__ is PointerType


def pointee(type: Type) -> Type:
    """Returns the scalar type behind a pointer or a tensor of pointers."""
    pointer = types.element(type)
    if not isinstance(pointer, PointerType):
        raise TypeError(f"expected a pointer, not {type}")
    return pointer.pointee


def is_block_pointer(type: Type) -> bool:
    return isinstance(type, PointerType) and types.is_tensor(type.pointee)


def pointer_to(element: Type) -> Type:
    return types.intern(PointerType(element))


TYPE_FUNCTIONS["block_base"] = lambda type: pointer_to(types.element(pointee(type)))
TYPE_FUNCTIONS["loaded"] = lambda type: types.like(type, pointee(type))


class FuncOp(Function):
    name = "tt.func"


adopt_function(FuncOp)

READ, WRITE = Effect.READ, Effect.WRITE
_AXIS = enum("x y z")
_ATOMIC: dict[str, Any] = {
    "effect": WRITE,
    "sem": enum("relaxed acquire release acq_rel", 1),
    "scope": enum("gpu cta sys", 1),
}
_NAN = Codec(
    lambda word: IntegerAttr(0xFFFF * (word == "all"), 32),
    lambda attr: "all" if attr.value.data else "none",
    AttrParser.parse_identifier,
)
_HINTS = "{ cacheModifier = @cache } { evictionPolicy = @evict }"
_HINT_CODECS: dict[str, Any] = {
    "cache": enum("none ca cg wb cs wt cv", 1),
    "evict": enum("evict_normal evict_first evict_last", 1),
}

for _name in ("int_to_ptr", "ptr_to_int", "bitcast"):
    define(f"tt.{_name}", "x: T -> U", "$x attrs : T -> U", elementwise=True)
for _name in ("precise_divf", "approx_divf", "mulhiui"):
    define(f"tt.{_name}", "x: T, y: T -> T", "$x , $y attrs : T", elementwise=True)
define("tt.precise_sqrt", "x: T -> T", "$x attrs : T", elementwise=True)
define(
    "tt.fp_to_fp",
    "x: T -> U",
    "$x attrs { , rounding = @rounding } : T -> U",
    elementwise=True,
    rounding=enum("rtz rtne"),
)
define(
    "tt.clampf",
    "x: T, low: T, high: T -> T",
    "$x , $low , $high , propagateNan = @propagateNan attrs : T",
    elementwise=True,
    propagateNan=_NAN,
)
define(
    "tt.extern_elementwise",
    "args*: Ts -> U",
    "$args attrs : fn",
    elementwise=True,
    symbol=STRING,
    libname=STRING,
    libpath=STRING,
    pure=BOOL,
)
define(
    "tt.elementwise_inline_asm",
    "args*: Ts -> Us",
    "@asm_string attrs { $args : Ts } -> Us",
    effect=WRITE,
    asm_string=STRING,
    constraints=STRING,
    packed_element=I32,
    pure=BOOL,
)
define("tt.addptr", "ptr: P, offset: T -> P", "$ptr , $offset attrs : P , T", elementwise=True)

define(
    "tt.load",
    "ptr: P, mask?: bool(P), other?: loaded(P) -> loaded(P)",
    f"$ptr {{ , $mask }} {{ , $other }} {_HINTS} attrs : P",
    effect=READ,
    isVolatile=BOOL,
    boundaryCheck=I32_ARRAY,
    padding=enum("zero nan", 1),
    **_HINT_CODECS,
)
define(
    "tt.store",
    "ptr: P, value: loaded(P), mask?: bool(P)",
    f"$ptr , $value {{ , $mask }} {_HINTS} attrs : P",
    effect=WRITE,
    boundaryCheck=I32_ARRAY,
    **_HINT_CODECS,
)
# A block pointer: a window of its pointee's shape, at `offsets` in an array with that shape and those strides.
define(
    "tt.make_tensor_ptr",
    "base: block_base(P), shape*: i64, strides*: i64, offsets*: i32 -> P",
    "$base , [ $shape ] , [ $strides ] , [ $offsets ] attrs : &P",
    order=I32_ARRAY,
)
define("tt.advance", "ptr: P, offsets*: i32 -> P", "$ptr , [ $offsets ] attrs : &P")
define(
    "tt.atomic_rmw",
    "ptr: P, value: T, mask?: bool(P) -> T",
    "@atomic_rmw_op , @sem , @scope , $ptr , $value { , $mask } attrs : fn",
    atomic_rmw_op=enum("and or xor add fadd max min umax umin exch", 1),
    **_ATOMIC,
)
define(
    "tt.atomic_cas",
    "ptr: P, expected: T, value: T -> T",
    "@sem , @scope , $ptr , $expected , $value attrs : fn",
    **_ATOMIC,
)
define("tt.atomic_load", "ptr: P, mask?: bool(P) -> T", "@sem , @scope , $ptr { , $mask } attrs : fn", **_ATOMIC)
define(
    "tt.atomic_store",
    "ptr: P, value: loaded(P), mask?: bool(P)",
    "@sem , @scope , $ptr , $value { , $mask } attrs : P",
    **_ATOMIC,
)
define(
    "tt.atomic_poll",
    "ptr: P, expected: T, timeout?: i64 -> R",
    "@sem , @scope , $ptr , $expected { timeout $timeout } attrs : P , T -> R",
    **_ATOMIC,
)
ACCESSES = {
    **dict.fromkeys(("tt.load", "tt.atomic_load", "tt.atomic_poll"), "load"),
    **dict.fromkeys(("tt.store", "tt.atomic_store"), "store"),
    **dict.fromkeys(("tt.atomic_rmw", "tt.atomic_cas"), "atomic update"),
}
"""The ops that touch memory through their first operand, and what a message calls each."""

for _name in ("splat", "broadcast"):
    define(f"tt.{_name}", "x: T -> U", "$x attrs : T -> U")
define("tt.unsplat", "x: T -> element(T)", "$x attrs : T")
define("tt.expand_dims", "x: T -> U", "$x attrs : T -> U", axis=I32)
define("tt.trans", "x: T -> U", "$x attrs : T -> U", order=I32_ARRAY)
define(
    "tt.reshape",
    "x: T -> U",
    "$x { allow_reorder @allow_reorder } { efficient_layout @efficient_layout } attrs : T -> U",
    allow_reorder=UNIT,
    efficient_layout=UNIT,
)
for _name in ("cat", "join"):
    define(f"tt.{_name}", "x: T, y: T -> U", "$x , $y attrs : T -> U")
define("tt.split", "x: T -> U, U", "$x attrs : T -> U")
define("tt.gather", "x: T, indices: I -> U", "$x [ $indices ] attrs : fn", axis=I32)
define("tt.make_range", "-> T", "attrs : T", start=I32, end=I32)
RESHAPES = ("tt.expand_dims", "tt.reshape")
REARRANGEMENTS = ("tt.broadcast", "tt.trans", *RESHAPES)

define("tt.get_program_id", "-> T", "@axis attrs : T", axis=_AXIS)
define("tt.get_num_programs", "-> T", "@axis attrs : T", axis=_AXIS)
define(
    "tt.dot",
    "a: A, b: B, c: C -> C",
    "$a , $b , $c { , inputPrecision = @inputPrecision } attrs : A * B -> C",
    inputPrecision=enum("tf32 tf32x3 ieee bf16x3 bf16x6"),
    maxNumImpreciseAcc=I32,
)
_SCALED = enum("e4m3 e5m2 e2m3 e3m2 e2m1 bf16 fp16")
define(
    "tt.dot_scaled",
    "a: A, b: B, c: C, a_scale?: S, b_scale?: T -> C",
    "$a { scale $a_scale } , $b { scale $b_scale } , $c lhs = @a_elem_type rhs = @b_elem_type attrs"
    " : A { , S } * B { , T } -> C",
    a_elem_type=_SCALED,
    b_elem_type=_SCALED,
    fastMath=BOOL,
    lhs_k_pack=BOOL,
    rhs_k_pack=BOOL,
)
define("tt.histogram", "x: T, mask?: bool(T) -> U", "$x { , $mask } attrs : T -> U")
define("tt.map_elementwise", "inputs*: Ts -> Us", regions=1, pack=I32)
define("tt.map_elementwise.return", "values*: Ts", "attrs { $values : Ts }", is_terminator=True)
define(
    "tt.print",
    "args*: Ts",
    "@prefix attrs { : $args : Ts }",
    effect=WRITE,
    prefix=STRING,
    hex=BOOL,
    isSigned=I32_ARRAY,
)
for _name in ("wait", "launch_dependents"):
    define(f"tt.grid_dependency_{_name}", "", "attrs", effect=WRITE)
define("tt.reduce", "inputs*: Ts -> Us", regions=1, axis=I32)
define("tt.scan", "inputs*: Ts -> Ts", regions=1, axis=I32, reverse=BOOL)
for _name in ("reduce.return", "scan.return"):
    define(f"tt.{_name}", "values*: Ts", "$values attrs : Ts", is_terminator=True)
define("tt.return", "values*: Ts", "attrs { $values : Ts }", effect=WRITE, is_terminator=True)
define("tt.call", "args*: Ts -> Us", "@callee ( $args ) attrs : fn", effect=WRITE, callee=SYMBOL, arg_attrs=ANY)
define("tt.assert", "condition: T", "$condition , @message attrs : T", effect=WRITE, message=STRING)

# Ops of other dialects that Triton's front end emits.
define("gpu.barrier", "", "attrs", effect=WRITE)
define("ttg.barrier", "", "@addrSpace attrs", effect=WRITE, addrSpace=enum("none local all"))
define("llvm.intr.assume", "condition: T", "$condition attrs : T", effect=WRITE)


def source_axes(op: Operation) -> list[int | None] | None:
    """Returns, for each axis of a rearranged tensor, the axis of its operand that runs along it, or None if none does.

    A reshape that does more than add and drop axes of size 1 has no such list.
    """
    source, result = types.shape(op.operands[0].type), types.shape(op.results[0].type)
    if op.name == "tt.trans":
        return list(I32_ARRAY.decode(op.properties["order"]))
    if op.name == "tt.broadcast":
        return [axis if size > 1 else None for axis, size in enumerate(source)]
    if [size for size in source if size > 1] != [size for size in result if size > 1]:
        return None
    axes = (axis for axis, size in enumerate(source) if size > 1)
    return [next(axes) if size > 1 else None for size in result]
