"""The `vector` dialect, for vectors of one dimension."""

from dataclasses import replace

from lowtide.dialects.properties import I64_ARRAY, flags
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

define("vector.broadcast", "value: S -> V", "$value attrs : S to V")
define("vector.step", "-> V", "attrs : V")
define("vector.bitcast", "value: S -> V", "$value attrs : S to V")
define("vector.shuffle", "a: A, b: B -> V", "$a , $b @mask attrs : fn", mask=I64_ARRAY)
define(
    "vector.extract",
    "source: V, position*: index -> element(V)",
    "$source #position attrs : fn",
    static_position=I64_ARRAY,
)
define("vector.reduction", "source: V -> T", "@kind , $source attrs : V into T", kind=_KIND)
define("vector.load", f"{_AT} -> V", "$memref [ $indices ] attrs : M , V", effect=Effect.READ)
define("vector.store", f"value: V, {_AT}", "$value , $memref [ $indices ] attrs : M , V", effect=Effect.WRITE)
define(
    "vector.insert",
    "value: element(V), dest: V, position*: index -> V",
    "$value , $dest #position attrs : fn",
    static_position=I64_ARRAY,
)
