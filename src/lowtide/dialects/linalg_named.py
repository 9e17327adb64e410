"""The named ops of `linalg`. Each is a `linalg.generic` whose maps follow from its name, and whose body is implied."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from xdsl.parser import Parser

from lowtide.dialects import types
from lowtide.dialects.arith import constant_attribute, elements
from lowtide.dialects.core import AffineExpr, AffineMap, Block, Operation, Region, Type, Value
from lowtide.dialects.linalg import OPERANDS, STRUCTURED, indexing
from lowtide.dialects.properties import ANY, I32_ARRAY, I64_ARRAY, MAP, array_of, keyword
from lowtide.dialects.spec import SEGMENTS, SPECS, TableOp, define, operand_groups, prop
from lowtide.dialects.syntax import parse_op

_CONTRACTIONS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "mmt4d": "mkxz,nkyz,mnxy",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "quantized_matmul": "mk,kn,,,mn",
    "contract": "",
}
_CONTRACTIONS |= {
    ("quantized_batch_matmul" if "quantized" in name else f"batch_{name}"): re.sub(r"(\w+)", r"b\1", subscripts)
    for name, subscripts in _CONTRACTIONS.items()
    if name not in ("dot", "batch_reduce_matmul", "contract")
}
_CONVOLUTIONS = """
    conv_1d conv_2d conv_3d conv_1d_ncw_fcw conv_1d_nwc_wcf conv_3d_ncdhw_fcdhw conv_3d_ndhwc_dhwcf
    conv_2d_nchw_fchw conv_2d_nhwc_fhwc conv_2d_nhwc_hwcf conv_2d_ngchw_fgchw conv_2d_ngchw_gfchw conv_2d_nhwgc_gfhwc
    depthwise_conv_1d_ncw_cw depthwise_conv_1d_nwc_wc depthwise_conv_1d_nwc_wcm
    depthwise_conv_2d_nchw_chw depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm
    depthwise_conv_3d_ncdhw_cdhw depthwise_conv_3d_ndhwc_dhwc depthwise_conv_3d_ndhwc_dhwcm
""".split()  # noqa: SIM905
_CONVOLUTIONS += [f"{name}_q" for name in _CONVOLUTIONS]
_EXTREMES = {"max": "max_signed", "min": "min_signed", "max_unsigned": "max_unsigned", "min_unsigned": "min_unsigned"}
_POOLINGS = {
    f"pooling_{layout}_{name}": function
    for layout in ("nwc", "ncw", "nhwc", "nchw", "ndhwc")
    for name, function in {"sum": "add", **_EXTREMES}.items()
}
_FUNCTIONS: dict[str, tuple[str | None, ...]] = {  # The op for floats, for integers, and for i1 if that differs.
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi"),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi"),
    "div_unsigned": (None, "arith.divui"),
    "max_signed": ("arith.maximumf", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi"),
    "max_unsigned": ("arith.maximumf", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui"),
    "abs": ("math.absf", "math.absi"),
    "negf": ("arith.negf", None),
    "select": ("arith.select", "arith.select"),
    **{name: (f"math.{name}", None) for name in "ceil erf exp floor log powf round rsqrt sqrt tanh".split()},  # noqa: SIM905
}
_KINDS = (*_FUNCTIONS, "reciprocal", "square")
_ELEMENTWISE = {kind.removesuffix("_signed"): kind for kind in _KINDS if kind not in ("max_unsigned", "min_unsigned")}


def maps(op: Operation) -> tuple[AffineMap, ...]:
    """Returns the indexing maps of a generic or a named op, from its loops to each operand."""
    name, ranks = op.name.removeprefix("linalg."), [len(types.shape(type)) for type in op.operand_types]
    if given := prop(op, "indexing_maps"):
        return tuple(given)
    if name in _CONTRACTIONS:
        return _from_letters(_CONTRACTIONS[name].split(","))
    if name in _CONVOLUTIONS or name in _POOLINGS:
        return _windows(op, name)
    every, listed = range(max(ranks)), prop(op, "dimensions", ())
    whole, rest = indexing(len(every), *every), indexing(len(every), *(axis for axis in every if axis not in listed))
    if name == "transpose":
        order = list(prop(op, "permutation"))
        return indexing(len(every), *map(order.index, every)), whole
    if name == "reduce":
        return (whole,) * (len(ranks) // 2) + (rest,) * (len(ranks) // 2)
    first = {"broadcast": rest, "fill": indexing(len(every))}.get(name, whole)
    return (first, *[whole] * (len(ranks) - 1))


def _from_letters(operands: Sequence[str], spans: dict[str, tuple[int, int]] = {}) -> tuple[AffineMap, ...]:  # noqa: B006
    """Returns indexing maps from einsum-like letters, one for each loop.

    In the first operand, a letter that has a stride and a dilation is a sliding window, whose taps are the loop of its
    capital.
    """
    loops = [*dict.fromkeys(operands[-1] + "".join(operands))]

    def subscript(letter: str, is_first: bool) -> AffineExpr | int:
        if not is_first or letter not in spans:
            return loops.index(letter)
        place, tap = (AffineExpr.dimension(loops.index(each)) for each in (letter, letter.upper()))
        return place * spans[letter][0] + tap * spans[letter][1]

    return tuple(indexing(len(loops), *(subscript(x, n == 0) for x in letters)) for n, letters in enumerate(operands))


def _windows(op: Operation, name: str) -> tuple[AffineMap, ...]:
    words = name.removeprefix("depthwise_").removesuffix("_q").split("_")
    image = words[1] if name in _POOLINGS else words[2] if words[2:] else "dhw"[-int(words[1][0]) :]
    spatial = [letter for letter in image if letter in "dhw"]
    window = words[3] if name in _CONVOLUTIONS and words[3:] else "".join(spatial)
    result = image.replace("c", "f") if "f" in window else image + ("m" if "m" in window else "")
    steps = [[*elements(prop(op, key))] if prop(op, key) else [1] * len(spatial) for key in ("strides", "dilations")]
    taps = re.sub("[dhw]", lambda letter: letter[0].upper(), window)
    spans = {letter: (int(stride), int(gap)) for letter, stride, gap in zip(spatial, *steps, strict=True)}
    zero_points = ["", ""] if name.endswith("_q") else []
    return _from_letters([image, taps, *zero_points, result], spans)


class _Body:
    """Writes the scalar ops that a named op stands for."""

    def __init__(self, op: Operation) -> None:
        self.block = Block(arg_types=[types.element(type) for type in op.operand_types])
        self.is_signed = prop(op, "cast") != "cast_unsigned" and not op.name.endswith("_unsigned")

    def add(self, name: str, operands: Sequence[Value], type: Type, **properties: Any) -> Value:
        self.block.add_op(op := SPECS[name].cls.create(operands=operands, result_types=[type], properties=properties))
        return op.results[0]

    def cast(self, x: Value) -> Value:
        """Converts a scalar to the element type of the output."""
        to, sign = self.block.args[-1].type, "si" if self.is_signed else "ui"
        if x.type == to:
            return x
        if types.is_float(x.type) != types.is_float(to):
            return self.add(f"arith.fpto{sign}" if types.is_float(x.type) else f"arith.{sign}tofp", [x], to)
        if types.is_index(x.type) or types.is_index(to):
            return self.add("arith.index_cast", [x], to)
        wider, narrower = ("extf", "truncf") if types.is_float(to) else (f"ext{sign}", "trunci")
        return self.add(f"arith.{wider if types.bits(to) > types.bits(x.type) else narrower}", [x], to)

    def apply(self, kind: str, *operands: Value) -> Value:
        type = operands[-1].type
        if kind == "reciprocal":
            return self.apply("div", self.add("arith.constant", [], type, value=constant_attribute(1, type)), *operands)
        if kind == "square":
            return self.apply("mul", *operands, *operands)
        name = _FUNCTIONS[kind][0 if types.is_float(type) else -1 if types.is_bool(type) else 1]
        if name is None:
            raise ValueError(f"{kind} is not defined on {type}")
        return self.add(name, operands, type)

    def finish(self, op: Operation, *results: Value) -> None:
        self.block.add_op(SPECS["linalg.yield"].cls.create(operands=results))
        op.add_region(Region(self.block))


def _multiply_add(op: Operation, b: _Body, *arguments: Value) -> Value:
    x, y, *zeros = map(b.cast, arguments[:-1])
    factors = [b.apply("sub", each, zero) for each, zero in zip((x, y), zeros)] or [x, y]
    return b.apply("add", arguments[-1], b.apply("mul", *factors))


def _pool(op: Operation, b: _Body, x: Value, *others: Value) -> Value:
    return b.apply(_POOLINGS[op.name.removeprefix("linalg.")], others[-1], b.cast(x))


def _elementwise(op: Operation, b: _Body, *arguments: Value) -> Value:
    return b.apply(prop(op, "kind") or _ELEMENTWISE[op.name.removeprefix("linalg.")], *arguments[:-1])


def _copy(op: Operation, b: _Body, x: Value, *others: Value) -> Value:
    return b.cast(x)


@cache
def _implied(compute: Callable[..., Value]) -> Callable[[Operation], None]:
    def complete(op: Operation) -> None:
        if len(op.operands) < 2 or (compute is _multiply_add and len(op.operands) < 3):
            raise ValueError(f"{op.name} needs more operands")
        b = _Body(op)
        b.finish(op, compute(op, b, *b.block.args))

    return complete


class _DestinationStyle(TableOp):
    """Parses and prints an op whose results have its outputs' types.

    A body that is not implied is `{ op }` or a region.
    """

    def print(self, printer: Any) -> None:
        printer.print_table_op(self)
        if self.name in ("linalg.map", "linalg.reduce"):
            block = self.regions[0].blocks[0]
            printer.print_string(" ")
            with printer.in_parens():
                printer.print_list(block.args, printer.print_block_argument)
            printer.print_string(" ")
            printer.print_region(self.regions[0], print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        payload, attributes = None, {}
        if cls.name in ("linalg.map", "linalg.reduce") and parser.parse_optional_punctuation("{"):
            payload, attributes = parser.parse_identifier(), parser.parse_optional_attr_dict()
            if payload not in SPECS or not SPECS[payload].elementwise:
                parser.raise_error(f"{payload} is not an op on scalars")
            parser.parse_punctuation("}")
        parsed = parse_op(parser, cls.name)
        operands, inputs = tuple(parsed.operands), I32_ARRAY.decode(parsed.properties[SEGMENTS])[0]
        results = [value.type for value in operands[inputs:] if types.is_tensor(value.type)]
        op = cls.create(
            operands=operands, result_types=results, properties=parsed.properties, attributes=parsed.attributes
        )
        parsed.operands = []
        if cls.name in ("linalg.transpose", "linalg.broadcast"):
            _implied(_copy)(op)
        elif payload:
            *given, output = (b := _Body(op)).block.args
            order = [output, *given] if cls.name == "linalg.reduce" else given
            b.finish(op, b.add(payload, order, output.type, **attributes))
        else:
            op.add_region(
                parser.parse_region(parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument))
            )
            block = op.regions[0].blocks[0]
            if cls.name == "linalg.map" and len(block.args) == inputs and operands:
                block.insert_arg(types.element(operands[-1].type), inputs)
        return op


def _count_operands(op: Operation) -> None:
    """Adds the operand segment sizes, since these ops' generic form does not say where the outputs begin."""
    outputs = len(op.operands) // 2 if op.name == "linalg.reduce" else 1
    op.properties.setdefault(SEGMENTS, I32_ARRAY.encode((len(op.operands) - outputs, outputs)))


_MAPS: dict[str, Any] = {"indexing_maps": array_of(MAP)}
_CAST = keyword("linalg.type_fn", "cast_signed cast_unsigned")
_GIVEN_MAPS = "{ indexing_maps = @indexing_maps }"


def _define(names: Sequence[str], compute: Callable[..., Value], head: str = "", **properties: Any) -> None:
    for name in names:
        syntax = f"{head} {OPERANDS} results"
        define(f"linalg.{name}", STRUCTURED, syntax, regions=1, complete=_implied(compute), **properties)
        NAMED.append(f"linalg.{name}")


NAMED: list[str] = []
_define(("fill", "copy"), _copy, cast=_CAST)
_define([*_CONTRACTIONS], _multiply_add, _GIVEN_MAPS, cast=_CAST, **_MAPS)
_define(_CONVOLUTIONS, _multiply_add, strides=ANY, dilations=ANY)
_define([*_POOLINGS], _pool, strides=ANY, dilations=ANY)
_define([*_ELEMENTWISE], _elementwise)
_KIND = keyword("linalg.elementwise_kind", " ".join(_KINDS), whole=True)
_define(["elementwise"], _elementwise, f"kind ~ = ~ @kind {_GIVEN_MAPS}", kind=_KIND, **_MAPS)
for _name, _list in (("transpose", "permutation"), ("broadcast", "dimensions"), ("reduce", "dimensions"), ("map", "")):
    _syntax = OPERANDS.removeprefix("attrs ") + (f" {_list} = @{_list}" if _list else "") + " attrs"
    _listed: dict[str, Any] = {_list: I64_ARRAY} if _list else {}
    define(f"linalg.{_name}", STRUCTURED, _syntax, base=_DestinationStyle, regions=1, adapt=_count_operands, **_listed)
    NAMED.append(f"linalg.{_name}")
STRUCTURED_OPS = ("linalg.generic", *NAMED)


def outputs(op: Operation) -> Sequence[Value]:
    return operand_groups(op)["outputs"]
