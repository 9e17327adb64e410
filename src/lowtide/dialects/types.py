"""Builtin types: cached constructors, and questions that look through tensors and vectors."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from math import prod
from typing import Any, TypeVar, cast

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    StridedLayoutAttr,
    TensorType,
    UnrankedMemRefType,
    VectorType,
)

from lowtide.dialects.core import Type

__all__ = ["FunctionType", "IndexType", "IntegerType", "MemRefType", "TensorType", "UnrankedMemRefType", "VectorType"]

DYNAMIC = DYNAMIC_INDEX
Shape = tuple[int, ...]

_interned: dict[Type, Type] = {}


T = TypeVar("T")
_REMEMBERED = 4096


def by_identity(compute: Callable[[Type], T]) -> Callable[[Type], T]:
    """Caches a function of a type by the type's identity, since hashing one visits all of its parts."""
    known: dict[int, tuple[T, Type]] = {}

    @wraps(compute)
    def remembered(type: Type) -> T:
        if (entry := known.get(id(type))) is None:
            if len(known) > _REMEMBERED:
                known.clear()
            entry = known[id(type)] = compute(type), type  # Holding the type keeps its identity from being reused.
        return entry[0]

    return remembered


@by_identity
def intern(type: Type) -> Type:
    """Returns the canonical object for a type. Comparing and hashing by identity is far quicker than by structure."""
    return _interned.setdefault(type, type)


@cache
def integer(width: int) -> Type:
    return intern(IntegerType(width))


i1, i8, i16, i32, i64 = (integer(width) for width in (1, 8, 16, 32, 64))
index = intern(IndexType())
bf16, f16, f32, f64 = map(intern, (builtin.bf16, builtin.f16, builtin.f32, builtin.f64))


def same(a: Type, b: Type) -> bool:
    return a is b or (type(a) is type(b) and a == b)


@by_identity
def _shaped_types(element: Type) -> Callable[[Any, Shape], Type]:
    return cache(lambda kind, shape: intern(kind(element, shape)))


def _shaped(kind: Any, shape: Shape, element: Type) -> Type:
    return _shaped_types(element)(kind, shape)


def tensor(shape: Sequence[int], element: Type) -> Type:
    return _shaped(TensorType, tuple(shape), element)


def vector(lanes: int, element: Type) -> Type:
    return _shaped(VectorType, (lanes,), element)


@cache
def memref(shape: Shape, element: Type, strides: tuple[int | None, ...], offset: int | None = 0) -> Type:
    return intern(MemRefType(element, shape, StridedLayoutAttr(strides, offset)))


def plain_memref(shape: Sequence[int], element: Type, like: Type | None = None) -> Type:
    """Returns a row-major memref type in the memory space of another."""
    space = getattr(like, "memory_space", builtin.NoneAttr())
    return intern(MemRefType(element, shape, builtin.NoneAttr(), space))


def has_identity_layout(type: Type) -> bool:
    return isinstance(type, MemRefType) and isinstance(type.layout, builtin.NoneAttr)


def are_compatible(a: Sequence[int | None], b: Sequence[int | None]) -> bool:
    """Returns whether two lists of sizes or strides agree wherever both are static."""
    return len(a) == len(b) and all(x == y or not {x, y}.isdisjoint((DYNAMIC, None)) for x, y in zip(a, b))


def unranked_memref(element: Type) -> Type:
    return intern(UnrankedMemRefType.from_type(element))


def function(inputs: Sequence[Type], outputs: Sequence[Type]) -> FunctionType:
    return FunctionType.from_lists(inputs, outputs)


_SHAPED = (TensorType, VectorType, MemRefType)
_CONTAINERS = (*_SHAPED, UnrankedMemRefType)
_FLOATS = frozenset(builtin.AnyFloat.__args__)


def is_tensor(type: Type) -> bool:
    return type.__class__ is TensorType


def is_vector(type: Type) -> bool:
    return type.__class__ is VectorType


def is_memref(type: Type) -> bool:
    return type.__class__ in (MemRefType, UnrankedMemRefType)


def is_shaped(type: Type) -> bool:
    return type.__class__ in _SHAPED


def element(type: Type) -> Type:
    """Returns the element type of a shaped type, or a scalar type itself."""
    return cast(Type, cast(Any, type).element_type) if type.__class__ in _CONTAINERS else type


@by_identity
def shape(type: Type) -> Shape:
    return cast(Shape, cast(Any, type).get_shape()) if type.__class__ in _SHAPED else ()


def count(type: Type) -> int:
    return prod(shape(type))


def like(type: Type, new_element: Type) -> Type:
    """Returns `type` with another element type."""
    if type.__class__ not in _CONTAINERS:
        return new_element
    if isinstance(type, MemRefType):
        return intern(MemRefType(new_element, type.shape, type.layout, type.memory_space))
    if isinstance(type, UnrankedMemRefType):
        return intern(UnrankedMemRefType(new_element, type.memory_space))
    if isinstance(type, VectorType) and type.get_num_scalable_dims():
        return intern(VectorType(new_element, type.shape, type.scalable_dims))
    return _shaped(type.__class__, shape(type), new_element)


@by_identity
def is_float(type: Type) -> bool:
    return element(type).__class__ in _FLOATS


def is_integer(type: Type) -> bool:
    return element(type).__class__ in (IntegerType, IndexType)


def is_index(type: Type) -> bool:
    return element(type).__class__ is IndexType


@by_identity
def is_bool(type: Type) -> bool:
    return is_integer(type) and bits(type) == 1


@by_identity
def bits(type: Type) -> int:
    """Returns the width of an element in bits. Indices and pointers have 64 on every target."""
    scalar: Any = element(type)
    return cast(int, scalar.bitwidth) if scalar.__class__ is IntegerType or scalar.__class__ in _FLOATS else 64


def size(type: Type) -> int:
    """Returns the bytes from one element to the next in memory."""
    return 1 << (max(bits(type), 8) - 1).bit_length() - 3


def row_major(sizes: Sequence[int]) -> Shape:
    return tuple(prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


@by_identity
def strides(type: Type) -> tuple[int | None, ...]:
    """Returns a memref's strides in elements, with None for each dynamic one."""
    assert isinstance(type, MemRefType)
    if has_identity_layout(type):
        inner = [shape(type)[axis + 1 :] for axis in range(len(shape(type)))]
        return tuple(None if DYNAMIC in sizes else prod(sizes) for sizes in inner)
    return tuple(type.get_strides() or ())


def offset(type: Type) -> int | None:
    assert isinstance(type, MemRefType)
    return type.layout.get_offset() if isinstance(type.layout, StridedLayoutAttr) else 0


def is_narrow_float(type: Type) -> bool:
    return is_float(type) and bits(type) < 32


def can_cast(source: Type, result: Type) -> bool:
    """Returns whether a `memref.cast` or `tensor.cast` between two types is valid."""
    if element(source) != element(result) or getattr(source, "memory_space", 0) != getattr(result, "memory_space", 0):
        return False
    if not is_shaped(source) or not is_shaped(result):
        return is_shaped(source) or is_shaped(result)
    if is_memref(source):
        layouts = ([offset(type), *strides(type)] for type in (source, result))
        if not are_compatible(*layouts):
            return False
    return are_compatible(shape(source), shape(result))


def least_count(type: Type) -> int:
    """Returns the number of elements of a type, taking each dynamic or empty axis to have one."""
    return prod(max(size, 1) for size in shape(type))
