"""The `rt` dialect: what a kernel asks of its launch, and the checks that can stop it.

The ops that take pointers or conditions are elementwise.
"""

from typing import Any

from lowtide.dialects.core import Operation
from lowtide.dialects.llvm import ATOMIC_OPERATION, ORDERING
from lowtide.dialects.properties import ANY, BOOL, I64, STRING, SYMBOL
from lowtide.dialects.spec import Effect, define

_STATEMENT: dict[str, Any] = {"effect": Effect.WRITE, "elementwise": True}

define("rt.program_id", "-> i32", "@axis attrs", axis=I64)
define("rt.num_programs", "-> i32", "@axis attrs", axis=I64)
# The first address and the size in bytes of the storage of the argument with that number; -1 is all of memory.
define("rt.storage", "origin: O -> T, T", "$origin attrs : fn", elementwise=True)

# Stops the program unless `size` bytes at each live pointer lie in the storage of argument `origin`.
define(
    "rt.check_access",
    "ptr: P, origin: O, mask: bool(P)",
    "@access , $ptr in $origin if $mask attrs : fn",
    access=STRING,
    size=I64,
    **_STATEMENT,
)
define("rt.assert", "condition: B", "$condition , @message attrs : B", message=STRING, **_STATEMENT)
# Something that the code after it takes for granted. It is tested once, before any program runs.
define("rt.require", "condition: i1", "$condition , @assumption attrs", effect=Effect.WRITE, assumption=STRING)

# Each gives the value that was in memory before; 0 for a lane that is masked off.
define(
    "rt.atomic_rmw",
    "ptr: P, value: T, mask: bool(T) -> T",
    "@operation @ordering $ptr , $value if $mask attrs : P , T",
    operation=ATOMIC_OPERATION,
    ordering=ORDERING,
    **_STATEMENT,
)
define(
    "rt.atomic_cas",
    "ptr: P, expected: T, value: T -> T",
    "@ordering $ptr , $expected , $value attrs : P , T",
    ordering=ORDERING,
    **_STATEMENT,
)
define(
    "rt.atomic_load",
    "ptr: P, mask: bool(T) -> T",
    "@ordering $ptr if $mask attrs : P , T",
    ordering=ORDERING,
    **_STATEMENT,
)
define(
    "rt.atomic_store",
    "ptr: P, value: T, mask: bool(T)",
    "@ordering $ptr , $value if $mask attrs : P , T",
    ordering=ORDERING,
    **_STATEMENT,
)
# Loads until it sees the value or `rt.clock` passes the deadline, and gives whether it saw it.
define(
    "rt.atomic_poll",
    "ptr: P, expected: T, deadline?: i64 -> bool(T)",
    "@ordering $ptr , $expected { until $deadline } attrs : P , T",
    ordering=ORDERING,
    **_STATEMENT,
)
ATOMICS = ("rt.atomic_rmw", "rt.atomic_cas", "rt.atomic_load", "rt.atomic_store", "rt.atomic_poll")
# Combines the value into memory with an `arith` op, lane after lane and unlocked. A `narrow` float comes as bits.
define(
    "rt.update", "ptr: P, value: T", "@combiner $ptr , $value attrs : P , T", combiner=STRING, narrow=ANY, **_STATEMENT
)
# LLVM's `cmpxchg` on one integer, without its second result.
define(
    "rt.compare_exchange",
    "ptr: P, expected: T, value: T -> T",
    "@ordering $ptr , $expected , $value attrs : P , T",
    effect=Effect.WRITE,
    ordering=ORDERING,
)

# A function of the C math library, which has no effects.
define("rt.libm", "args*: Ts -> T", "@callee ( $args ) attrs : fn", elementwise=True, callee=SYMBOL)
define("rt.to_address", "ptr: P -> T", "$ptr attrs : P to T", elementwise=True)
define("rt.from_address", "address: T -> P", "$address attrs : T to P", elementwise=True)
# The scratch memory of the thread that runs the program.
define("rt.arena", "-> P", "attrs : P")
# How many threads a parallel loop may get. It must stand outside any such loop.
define("rt.threads", "-> index", "attrs")
# Unless the condition holds, stores the details at `report` and returns `status` from the function.
define(
    "rt.exit_unless",
    "condition: i1, report: P, details*: i64",
    "$condition , $report ( $details ) attrs : P",
    effect=Effect.WRITE,
    status=I64,
)
# In nanoseconds.
define("rt.clock", "-> i64", "attrs", effect=Effect.WRITE)
# `printf` to standard output, once for each element.
define("rt.print", "values*: Ts", "@format { , $values : Ts } attrs", format=STRING, **_STATEMENT)
# The address of a variable of `size` bytes that all threads share. It starts as zeros.
define("rt.variable", "-> P", "@symbol attrs : P", symbol=SYMBOL, size=I64)
define("rt.string", "-> P", "@text attrs : P", text=STRING)
# A call to Linux with six arguments and then the call's number. It gives the result, or an `errno` negated.
define("rt.system_call", "words*: index -> index", "( $words ) attrs", effect=Effect.WRITE)

# In a module: a function that runs when its library is unloaded, or its program ends.
define("rt.destructor", "", "@symbol attrs", effect=Effect.WRITE, symbol=SYMBOL)

# What a whole program has, and a kernel does not.

# Runs its region for the indices 0 to `count` - 1, in any order and on any threads. `work` is the rough cost of one.
define("rt.parallel", "count: index, work: index", "$count work $work region attrs", effect=Effect.WRITE)
define("rt.yield", "", "attrs", is_terminator=True)
# Memory until it is released or the call ends. Neither op may be inside `rt.parallel`.
define("rt.allocate", "bytes: index -> P", "$bytes attrs : P", effect=Effect.WRITE)
define("rt.release", "ptr: P", "$ptr attrs : P", effect=Effect.WRITE)
# Releases the memory, and gives its contents in memory that the caller must `free`.
define("rt.give_away", "ptr: P -> P", "$ptr attrs : P", effect=Effect.WRITE)
# Returns the status from the function, unless it is 0.
define("rt.exit_with", "status: index", "$status attrs", effect=Effect.WRITE)

_ITERATION_COST = "lowtide.iteration_cost"


def mark_long(loop: Operation, cost: int) -> None:
    """Says that a loop may run for long, so that it needs a way out, and what one iteration roughly costs."""
    loop.attributes[_ITERATION_COST] = I64.encode(cost)


def iteration_cost(loop: Operation) -> int | None:
    """Returns the cost that `mark_long` gave, or None if the loop is not marked."""
    return int(I64.decode(loop.attributes[_ITERATION_COST])) if _ITERATION_COST in loop.attributes else None


# A hint that the cache line at an address will be needed, for the cache of that `level` (default 1). It never faults.
define("rt.prefetch", "ptr: P", "$ptr attrs : P", write=BOOL, level=I64, **_STATEMENT)
