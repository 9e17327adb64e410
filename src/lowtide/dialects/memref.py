"""The `memref` dialect: strided views of memory."""

from typing import Any

from lowtide.dialects.properties import I64, I64_ARRAY
from lowtide.dialects.spec import Effect, define

SLICE = "source: S, offsets*: index, sizes*: index, strides*: index -> T"
SLICE_LISTS: dict[str, Any] = {"static_offsets": I64_ARRAY, "static_sizes": I64_ARRAY, "static_strides": I64_ARRAY}

define(
    "memref.alloc",
    "sizes*: index, symbols*: index -> T",
    "( $sizes ) { [ $symbols ] } attrs : T",
    effect=Effect.READ,
    alignment=I64,
)
define(
    "memref.reinterpret_cast",
    SLICE,
    "$source to offset : #offsets , sizes : #sizes , strides : #strides attrs : S to T",
    **SLICE_LISTS,
)
define("memref.subview", SLICE, "$source #offsets #sizes #strides attrs : S to T", **SLICE_LISTS)
define("memref.load", "memref: M, indices*: index -> element(M)", "$memref [ $indices ] attrs : M", effect=Effect.READ)
define(
    "memref.store",
    "value: element(M), memref: M, indices*: index",
    "$value , $memref [ $indices ] attrs : M",
    effect=Effect.WRITE,
)
define("memref.copy", "source: S, target: T", "$source , $target attrs : S to T", effect=Effect.WRITE)
