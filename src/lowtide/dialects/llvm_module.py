"""The rest of the `llvm` dialect: what a whole module needs once `arith`, `math`, `func` and `cf` are gone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.parser import Parser

from lowtide.dialects import control
from lowtide.dialects.arith import FLOAT_PREDICATE, INTEGER_PREDICATE
from lowtide.dialects.core import Operation, Region
from lowtide.dialects.properties import ANY, I32, I64, STRING, TYPE, UNIT, Codec, bit_set, enum, flags, keyword
from lowtide.dialects.spec import SPECS, Effect, adopt, define, prop


def _pairs(dialect: str, text: str) -> dict[str, str]:
    return {f"{dialect}.{pair.partition(':')[0]}": f"llvm.{pair.rpartition(':')[2]}" for pair in text.split()}


WRAPPING = _pairs("arith", "addi:add subi:sub muli:mul shli:shl")
BINARY = _pairs("arith", "divsi:sdiv divui:udiv remsi:srem remui:urem andi:and ori:or xori:xor shrsi:ashr shrui:lshr")
FLOAT = _pairs("arith", "addf:fadd subf:fsub mulf:fmul divf:fdiv remf:frem")
CASTS = _pairs("arith", "extsi:sext extui:zext trunci:trunc extf:fpext truncf:fptrunc sitofp uitofp fptosi fptoui")
INTRINSICS = {
    source: name.replace("llvm.", "llvm.intr.")
    for source, name in (
        _pairs("arith", "minsi:smin maxsi:smax minui:umin maxui:umax")
        | _pairs("arith", "minimumf:minimum maximumf:maximum minnumf:minnum maxnumf:maxnum")
        | _pairs("math", "absf:fabs powf:pow ceil copysign cos ctpop exp exp2 floor fma log log10 log2")
        | _pairs("math", "round roundeven sin sqrt trunc")
    ).items()
}
COUNTERPARTS = WRAPPING | BINARY | FLOAT | CASTS | INTRINSICS | _pairs("arith", "negf:fneg cmpi:icmp cmpf:fcmp select")
"""The `arith` and `math` ops that are one `llvm` op on the same operands."""


def instructions(*tables: Mapping[str, str]) -> dict[str, str]:
    """Returns the name in LLVM IR of the instruction for each op in the tables."""
    return {op: name.rpartition(".")[2] for table in tables for op, name in table.items()}


_FAST: dict[str, Any] = {"fastmathFlags": flags("llvm.fastmath"), "elementwise": True}
_OVERFLOW = bit_set(separator=", ", brackets="<>", nsw=1, nuw=2)
_TWO = "lhs: T, rhs: T -> T"
for _name in WRAPPING.values():
    define(_name, _TWO, "$lhs , $rhs { overflow @overflowFlags } attrs : T", elementwise=True, overflowFlags=_OVERFLOW)
for _name in (*BINARY.values(), *FLOAT.values()):
    define(_name, _TWO, "$lhs , $rhs attrs : T", **_FAST)
for _name in CASTS.values():
    define(_name, "x: T -> U", "$x attrs : T to U", elementwise=True)
for _source, _name in INTRINSICS.items():
    _operands = [slot.name for slot in SPECS[_source].operands]
    _signature = ", ".join(f"{operand}: T" for operand in _operands) + " -> T"
    define(_name, _signature, f"( {' , '.join(f'${operand}' for operand in _operands)} ) attrs : fn", **_FAST)
define("llvm.fneg", "x: T -> T", "$x attrs : T", **_FAST)
define("llvm.select", "condition: C, yes: T, no: T -> T", "$condition , $yes , $no attrs : C , T", **_FAST)


def _quoted(codec: Codec, spelled: dict[str, str]) -> Codec:
    def parse(parser: Any) -> str:
        start, word = parser.pos, parser.parse_str_literal().lstrip("_")
        return str(word) if word in codec.keywords else str(parser.raise_error(f"unknown predicate {word}", start))

    return replace(codec, parse=parse, show=lambda word: f'"{spelled.get(word, word)}"')


for _name, _codec in (("icmp", INTEGER_PREDICATE), ("fcmp", FLOAT_PREDICATE)):
    define(
        f"llvm.{_name}",
        "lhs: T, rhs: T -> bool(T)",
        "@predicate $lhs , $rhs attrs : T",
        predicate=_quoted(_codec, {"true": "_true", "false": "_false"}),
        **_FAST,
    )

LINKAGE = keyword("llvm.linkage", "private internal external linkonce linkonce_odr weak weak_odr common")
_UNNAMED = enum("none local_unnamed_addr unnamed_addr", width=64)


class _Function(control.Function):
    name = "llvm.func"

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        linkage = LINKAGE.parse(parser) if parser._current_token.text in LINKAGE.keywords else None
        op = super().parse(parser)
        op.properties.update({"linkage": LINKAGE.encode(linkage)} if linkage else {})
        return op


class _Global(Operation):
    """Parses and prints `linkage constant @name(value) : type`, without an initializer region."""

    def print(self, printer: Any) -> None:
        rest = dict(self.properties)
        unnamed = _UNNAMED.decode(rest.pop("unnamed_addr")) if "unnamed_addr" in rest else "none"
        words = [LINKAGE.decode(rest.pop("linkage")), unnamed, "constant" if rest.pop("constant", None) else "none"]
        printer.print_string("".join(f" {word}" for word in words if word != "none") + " ")
        printer.print_symbol_name(rest.pop("sym_name"))
        value, type = rest.pop("value", None), rest.pop("global_type")
        printer.print_string(f"({printer.text_of(value) if value is not None else ''})")
        printer.print_op_attributes(rest | self.attributes)
        printer.print_string(f" : {printer.text_of(type)}")

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        properties = {"linkage": LINKAGE.encode("external"), "addr_space": I32.encode(0)}
        for name, codec in (("linkage", LINKAGE), ("unnamed_addr", _UNNAMED)):
            if parser._current_token.text in codec.keywords:
                properties[name] = codec.encode(codec.parse(parser))
        if parser.parse_optional_keyword("constant"):
            properties["constant"] = UNIT.encode(True)
        properties["sym_name"] = StringAttr(parser.parse_symbol_name().data)
        for value in parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_attribute):
            properties["value"] = value
        attributes = parser.parse_optional_attr_dict()
        properties |= {key: attributes.pop(key) for key in SPECS[cls.name].properties.keys() & attributes}
        parser.parse_punctuation(":")
        properties["global_type"] = parser.parse_type()
        return cls.create(properties=properties, attributes=attributes, regions=[Region()])


def is_declaration(op: Operation) -> bool:
    """Returns whether a global is defined in another module."""
    return "value" not in op.properties and prop(op, "linkage") == "external"


control.adopt_function(_Function, linkage=LINKAGE)
define("llvm.return", "values*: Ts", "attrs { $values : Ts }", effect=Effect.WRITE, is_terminator=True)
define("llvm.unreachable", "", "attrs", effect=Effect.WRITE, is_terminator=True)
for _name, _base in (("br", "cf.br"), ("cond_br", "cf.cond_br")):
    adopt(type(_name, (SPECS[_base].cls,), {"name": f"llvm.{_name}"}), Effect.WRITE, " ".join(SPECS[_base].positions))
define(
    "llvm.mlir.global",
    "",
    base=_Global,
    effect=Effect.WRITE,
    regions=1,
    sym_name=STRING,
    global_type=TYPE,
    linkage=LINKAGE,
    constant=UNIT,
    value=ANY,
    unnamed_addr=_UNNAMED,
    addr_space=I32,
    alignment=I64,
    dso_local=UNIT,
)
