"""Defines the `tts` dialect, whose blocks of pointers are known to be strided and whose masks are boxes."""

from lowtide.dialects.properties import I32, I32_ARRAY, I64_ARRAY
from lowtide.dialects.spec import Effect, define

# Element (i, j) is at base + sum(offsets) + i * strides[0] + j * strides[1]. Without an order, an axis with
# a shape other than 0 wraps around: it adds (offset + index * stride) % shape. With one, this is a block pointer.
define(
    "tts.make_tptr",
    "base: P, strides*: index, offsets*: index, shape*: index -> T",
    "$base to sizes ~ : @sizes , strides ~ : #strides , offsets ~ : #offsets , shape ~ : #shape , order ~ : @order"
    " attrs : &P to T",
    sizes=I64_ARRAY,
    static_strides=I64_ARRAY,
    static_offsets=I64_ARRAY,
    static_shape=I64_ARRAY,
    order=I32_ARRAY,
)

# Along one axis, index i adds offset + gather_scatter_offset[i] * stride, and only if gather_scatter_mask[i].
define(
    "tts.make_gather_scatter_tptr",
    "base: P, indices: I, mask?: bool(I), strides*: index, offsets*: index -> T",
    "$base to sizes ~ : @sizes gather_scatter_dim ~ : @gather_scatter_dim gather_scatter_offset ~ : $indices"
    " { gather_scatter_mask ~ : $mask } , strides ~ : #strides , offsets ~ : #offsets attrs : I &P to T",
    sizes=I64_ARRAY,
    gather_scatter_dim=I32,
    static_strides=I64_ARRAY,
    static_offsets=I64_ARRAY,
)
MAKERS = ("tts.make_tptr", "tts.make_gather_scatter_tptr")

# With `mask_dims`, only that many leading elements along each axis are live.
define(
    "tts.load",
    "ptr: P, mask_dims*: index, other?: T -> loaded(P)",
    effect=Effect.READ,
    static_mask_dims=I64_ARRAY,
)
define("tts.store", "ptr: P, value: loaded(P), mask_dims*: index", effect=Effect.WRITE, static_mask_dims=I64_ARRAY)
