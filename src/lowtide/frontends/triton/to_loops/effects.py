"""Sums up what an op does to memory, once a kernel is loops on buffers."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowtide.dialects import control, rt, simd
from lowtide.dialects.core import Operation, Value, free_operands, producer, walk
from lowtide.dialects.spec import Effect, is_terminator, operand, own_effect, prop
from lowtide.rewrite.addressing import VIEWS

_CHECKS = ("rt.check_access", "rt.assert")


@dataclass(frozen=True)
class Access:
    op: Operation
    memory: Value
    """The allocation, or else the pointer or view into the user's memory."""
    is_private: bool
    is_write: bool


@dataclass(frozen=True)
class Summary:
    """Says what an op, with those inside it, takes from outside and does to memory."""

    inputs: frozenset[Value]
    accesses: Sequence[Access]
    checks: bool
    is_opaque: bool
    """Whether it has any effect besides those."""


def private_buffer(memory: Value) -> Value | None:
    """Returns the allocation that a memref is a view of, or None for the user's memory."""
    while view := producer(memory, *VIEWS, "memref.view", control.CAST):
        memory = view.operands[0]
    return memory if producer(memory, "memref.alloc") else None


def _access(op: Operation, name: str, is_write: bool) -> Access:
    buffer = private_buffer(memory := operand(op, name))
    return Access(op, buffer or memory, buffer is not None, is_write)


def summarise(whole: Operation) -> Summary:
    accesses, checks, is_opaque = [], False, False
    for op in (whole, *walk(whole)):
        if op.name in ("memref.load", "memref.store"):
            accesses.append(_access(op, "memref", not op.results))
        elif op.name == "ptr.store" or (op.name == "ptr.load" and own_effect(op) == Effect.READ):
            accesses.append(_access(op, "ptr", not op.results))
        elif op.name == "memref.copy":
            accesses += [_access(op, "source", False), _access(op, "target", True)]
        elif op.name in _CHECKS:
            checks = True
        elif op.name not in (*simd.LOOPS, "memref.alloc") and not is_terminator(op):
            is_opaque |= own_effect(op) != Effect.NONE
    return Summary(frozenset(free_operands(whole)), accesses, checks, is_opaque)


def may_wait(kernel: Operation) -> bool:
    """Returns whether a kernel looks at memory in a way that lets it wait for another program or another launch."""
    return any(
        prop(op, "volatile_") or (op.name in rt.ATOMICS and any(x.uses for x in op.results)) for op in walk(kernel)
    )
