"""The `vector` dialect. Only vectors of one dimension reach machine code."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lowtide.dialects import types
from lowtide.dialects.arith import FASTMATH
from lowtide.dialects.core import Type
from lowtide.dialects.properties import ANY, I64_ARRAY, flags
from lowtide.dialects.signature import Bindings
from lowtide.dialects.spec import Effect, define

_FLAG = flags("vector.kind")
_KIND = replace(
    _FLAG,
    encode=lambda word: _FLAG.encode((word,)),
    decode=lambda attr: attr.data[0],
    parse=lambda parser: _FLAG.parse(parser)[0],
    show=lambda word: f"<{word}>",
)
_AT = "memref: M, indices*: index"


def shuffle_result(bindings: Bindings, properties: Mapping[str, Any]) -> Type:
    """Returns a shuffle's result type, which has one element of the operands' type for each entry of the mask."""
    return types.vector(len(properties["mask"]), types.element(bindings["A"][0]))


define("vector.broadcast", "value: S -> V", "$value attrs : S to V")
define("vector.step", "-> V", "attrs : V")
define("vector.bitcast", "value: S -> V", "$value attrs : S to V")
define(
    "vector.shuffle",
    "a: A, b: B -> R",
    "$a , $b @mask attrs : A , B",
    infer=shuffle_result,
    mask=I64_ARRAY,
)
define(
    "vector.extract",
    "source: V, position*: index -> T",
    "$source #position attrs : T from V",
    static_position=I64_ARRAY,
)
define(
    "vector.reduction",
    "source: V, acc?: T -> T",
    "@kind , $source { , $acc } { fastmath @fastmath } attrs : V into T",
    kind=_KIND,
    fastmath=FASTMATH,
)
define("vector.load", f"{_AT} -> V", "$memref [ $indices ] attrs : M , V", effect=Effect.READ)
define("vector.store", f"value: V, {_AT}", "$value , $memref [ $indices ] attrs : M , V", effect=Effect.WRITE)
define(
    "vector.insert",
    "value: T, dest: V, position*: index -> V",
    "$value , $dest _ #position attrs : T into V",
    static_position=I64_ARRAY,
)
define("vector.extractelement", "source: V, position?: I -> element(V)", "$source [ { $position : I } ] attrs : V")
define("vector.shape_cast", "source: S -> V", "$source attrs : S to V")
define("vector.transpose", "source: S -> V", "$source , @permutation attrs : S to V", permutation=I64_ARRAY)
define("vector.fma", "x: V, y: V, z: V -> V", "$x , $y , $z attrs : V", elementwise=True)
define(
    "vector.contract",
    "lhs: A, rhs: B, acc: C -> C",
    "attrs $lhs , $rhs , $acc : A , B into C",
    indexing_maps=ANY,
    iterator_types=ANY,
    kind=_KIND,
)


def _outer_product(bindings: Bindings, _: object) -> Type:
    (rows,), (columns,) = bindings["A"], bindings["B"]
    return types.intern(types.VectorType(types.element(rows), types.shape(rows) + types.shape(columns)))


define(
    "vector.outerproduct",
    "lhs: A, rhs: B, acc?: R -> R",
    "$lhs , $rhs { , $acc } attrs : A , B",
    infer=_outer_product,
    kind=_KIND,
)
