"""The part of MLIR's `llvm` dialect that has no counterpart in `arith`, `math`, `vector` or `scf`."""

from typing import Any

from xdsl.ir import ParametrizedAttribute, TypeAttribute

from lowtide.dialects import types
from lowtide.dialects.properties import ANY, I32, I32_ARRAY, I64, STRING, SYMBOL, UNIT, attribute, enum
from lowtide.dialects.spec import Effect, define


@attribute
class PointerType(ParametrizedAttribute, TypeAttribute):
    name = "llvm.ptr"


POINTER = types.intern(PointerType())
DYNAMIC_INDEX = -(2**31)
ORDERING = enum("not_atomic unordered monotonic _ acquire release acq_rel seq_cst", width=64)
ATOMIC_OPERATION = enum("xchg add sub _and nand _or _xor max min umax umin fadd fsub fmax fmin", width=64)

_READ: dict[str, Any] = {"effect": Effect.READ}
_WRITE: dict[str, Any] = {"effect": Effect.WRITE}

define("llvm.getelementptr", "base: P, indices*: Ts -> R", elem_type=ANY, rawConstantIndices=I32_ARRAY)
define("llvm.ptrtoint", "x: P -> T", "$x attrs : P to T", elementwise=True)
define("llvm.inttoptr", "x: T -> P", "$x attrs : T to P", elementwise=True)
define("llvm.load", "ptr: P -> T", "$ptr attrs : P -> T", alignment=I64, volatile_=UNIT, ordering=ORDERING, **_READ)
define("llvm.store", "value: T, ptr: P", "$value , $ptr attrs : T , P", alignment=I64, ordering=ORDERING, **_WRITE)
for _name in ("load", "gather"):
    define(f"llvm.intr.masked.{_name}", "ptr: P, mask: bool(T), other: T -> T", alignment=I32, **_READ)
for _name in ("store", "scatter"):
    define(f"llvm.intr.masked.{_name}", "value: T, ptr: P, mask: bool(T)", alignment=I32, **_WRITE)
define("llvm.atomicrmw", "ptr: P, value: T -> T", bin_op=ATOMIC_OPERATION, ordering=ORDERING, **_WRITE)
define("llvm.fence", "", "@ordering attrs", ordering=ORDERING, **_WRITE)
define("llvm.intr.fmuladd", "x: T, y: T, z: T -> T", "( $x , $y , $z ) attrs : fn", elementwise=True)
define("llvm.call_intrinsic", "args*: Ts -> Us", "@intrin ( $args ) attrs : fn", intrin=STRING)
# Without a callee, it calls its first operand.
define("llvm.call", "args*: Ts -> Us", callee=SYMBOL, **_WRITE)
define("llvm.mlir.addressof", "-> P", "@global_name attrs : P", global_name=SYMBOL)
