"""The `tensor` dialect, and the two `bufferization` ops that join tensors to memory."""

from lowtide.dialects.memref import SLICE, SLICE_LISTS
from lowtide.dialects.properties import I64, I64_ARRAY, UNIT, array_of
from lowtide.dialects.spec import Effect, define

_GROUPS = array_of(array_of(I64))

define("tensor.empty", "sizes*: index -> T", "( $sizes ) attrs : T")
define("tensor.splat", "value: element(T) -> T", "$value attrs : T")
define("tensor.extract", "source: S, indices*: index -> element(S)", "$source [ $indices ] attrs : S")
define("tensor.extract_slice", SLICE, "$source #offsets #sizes #strides attrs : S to T", **SLICE_LISTS)
define("tensor.collapse_shape", "source: S -> T", "$source @reassociation attrs : S into T", reassociation=_GROUPS)
define(
    "tensor.expand_shape",
    "source: S, output_shape*: index -> T",
    "$source @reassociation output_shape #output_shape attrs : S into T",
    reassociation=_GROUPS,
    static_output_shape=I64_ARRAY,
)
define(
    "tensor.pad",
    "source: S, low*: index, high*: index -> T",
    "$source low #low high #high region attrs : S to T",
    static_low=I64_ARRAY,
    static_high=I64_ARRAY,
)
define("tensor.yield", "value: T", "$value attrs : T", is_terminator=True)

# The tensor is what the memory holds at this op. Bufferization copies it only if a write gets in the way.
define("bufferization.to_tensor", "buffer: M -> T", "$buffer attrs : M to T", effect=Effect.READ)
define(
    "bufferization.materialize_in_destination",
    "source: T, dest: M",
    "$source in { writable @writable } $dest attrs : fn",
    effect=Effect.WRITE,
    writable=UNIT,
)
