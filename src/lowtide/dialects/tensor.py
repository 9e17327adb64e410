"""The `tensor` dialect, and the `bufferization` ops that join tensors to memory."""

from lowtide.dialects.memref import SLICE, SLICE_LISTS
from lowtide.dialects.properties import I64, I64_ARRAY, UNIT, array_of
from lowtide.dialects.spec import Effect, define

_GROUPS = array_of(array_of(I64))

define("tensor.empty", "sizes*: index -> T", "( $sizes ) attrs : T")
define("tensor.splat", "value: element(T), sizes*: index -> T", "$value { [ $sizes ] } attrs : T")
define("tensor.dim", "source: S, axis: index -> index", "attrs $source , $axis : S")
for _name in ("cast", "bitcast"):
    define(f"tensor.{_name}", "source: S -> T", "$source attrs : S to T")
define("tensor.from_elements", "elements*: element(T) -> T", "$elements attrs : T")
define("tensor.reshape", "source: S, shape: I -> T", "$source ( $shape ) attrs : fn")
define("tensor.concat", "inputs*: Ts -> T", "dim ( @dim ) $inputs attrs : fn", dim=I64)
define("tensor.insert", "value: element(T), dest: T, indices*: index -> T", "$value into $dest [ $indices ] attrs : T")
define(
    "tensor.insert_slice",
    SLICE.replace("source: S", "source: S, dest: T"),
    "$source into $dest #offsets #sizes #strides attrs : S into T",
    **SLICE_LISTS,
)
define("tensor.extract", "source: S, indices*: index -> element(S)", "$source [ $indices ] attrs : S")
define("tensor.extract_slice", SLICE, "$source #offsets #sizes #strides attrs : S to T", **SLICE_LISTS)
define("tensor.collapse_shape", "source: S -> T", "$source @reassociation attrs : S into T", reassociation=_GROUPS)
define(
    "tensor.expand_shape",
    "source: S, output_shape*: index -> T",
    "$source @reassociation output_shape _ #output_shape attrs : S into T",
    reassociation=_GROUPS,
    static_output_shape=I64_ARRAY,
)
define(
    "tensor.pad",
    "source: S, low*: index, high*: index -> T",
    "$source { nofold @nofold } low #low high #high region attrs : S to T",
    nofold=UNIT,
    static_low=I64_ARRAY,
    static_high=I64_ARRAY,
)
define("tensor.generate", "sizes*: index -> T", "$sizes region attrs : T")
define("tensor.rank", "source: S -> index", "$source attrs : S")
define(
    "tensor.gather",
    "source: S, indices: I -> T",
    "$source [ $indices ] gather_dims ( @gather_dims ) { unique @unique } attrs : fn",
    gather_dims=I64_ARRAY,
    unique=UNIT,
)
define(
    "tensor.scatter",
    "source: S, dest: T, indices: I -> T",
    "$source into $dest [ $indices ] scatter_dims ( @scatter_dims ) { unique @unique } attrs : fn",
    scatter_dims=I64_ARRAY,
    unique=UNIT,
)
define(
    "tensor.parallel_insert_slice",
    SLICE.replace("source: S", "source: S, dest: T").removesuffix(" -> T"),
    "$source into $dest #offsets #sizes #strides attrs : S into T",
    effect=Effect.WRITE,
    **SLICE_LISTS,
)
define("tensor.yield", "value: T", "$value attrs : T", is_terminator=True)

# The tensor is what the memory holds at this op. Bufferization copies it only if a write gets in the way.
define(
    "bufferization.to_tensor",
    "buffer: M -> T",
    "$buffer { restrict @restrict } { writable @writable } attrs : M to T",
    effect=Effect.READ,
    restrict=UNIT,
    writable=UNIT,
)
define(
    "bufferization.alloc_tensor",
    "sizes*: index, copy?: T, size_hint?: index -> T",
    "( $sizes ) { copy ( $copy ) } attrs : T",
    effect=Effect.READ,
)
define(
    "bufferization.materialize_in_destination",
    "source: T, dest: M",
    "$source in { writable @writable } $dest attrs : fn",
    effect=Effect.WRITE,
    writable=UNIT,
)
