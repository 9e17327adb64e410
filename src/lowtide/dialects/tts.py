"""The `tts` dialect: blocks of pointers that are known to be strided, and masks that are known to be boxes."""

from lowtide.dialects.properties import I32_ARRAY, I64_ARRAY
from lowtide.dialects.spec import Effect, define

# Element (i, j) is at base + sum(offsets) + i * strides[0] + j * strides[1].
define(
    "tts.make_tptr",
    "base: P, strides*: index, offsets*: index, shape*: index -> T",
    "$base to sizes : @sizes , strides : #strides , offsets : #offsets , shape : #shape , order : @order"
    " attrs : P to T",
    sizes=I64_ARRAY,
    static_strides=I64_ARRAY,
    static_offsets=I64_ARRAY,
    static_shape=I64_ARRAY,
    order=I32_ARRAY,
)

# With `mask_dims`, only that many leading elements along each axis are live.
define(
    "tts.load",
    "ptr: P, mask_dims*: index, other?: T -> loaded(P)",
    effect=Effect.READ,
    static_mask_dims=I64_ARRAY,
)
define("tts.store", "ptr: P, value: loaded(P), mask_dims*: index", effect=Effect.WRITE, static_mask_dims=I64_ARRAY)
