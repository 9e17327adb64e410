"""What a whole program has for the length of one call: a *team* of threads, and blocks of memory.

A team owns every block that it has handed out, so a call that fails half-way leaks nothing. Spare teams are kept
between calls with their blocks, and a program that runs again allocates nothing.
"""

from collections.abc import Callable, Sequence

from lowtide.backend.support import memory, quota
from lowtide.backend.support.writer import POINTER, WORD, Functions, SupportBuilder
from lowtide.dialects.core import Value
from lowtide.runtime.abi import CHUNK_WORK, THREAD_WORK, Arena, Chunk, Frame, Team, Threads
from lowtide.settings import MAX_THREADS, THREADS_VARIABLE
from lowtide.target import CACHE_LINE

PAGE = 1 << 12
MAX_BLOCK = 1 << 46
STEP_WORK = 1 << 20
"""The work, about a millisecond's, that a signal handler waits for before it can jump out of a linked
program's loop.
"""
MAX_SPARE_TEAMS = 64
"""The most idle teams that a linked program keeps, one for each concurrent caller, since mapping pages is slow.

Python keeps one.
"""


def _each_block(
    b: SupportBuilder, team: Value, start: Sequence[Value], visit: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Loops over a team's blocks.

    `visit` takes a block and the carried values, returns the next ones, and may free it.
    """

    def step(block: Value, *values: Value) -> list[Value]:
        return [b.get(block, Chunk.NEXT, POINTER), *visit(block, *values)]

    return [*b.repeat([b.get(team, Team.BLOCKS, POINTER), *start], lambda block, *_: b.is_set(block), step)][1:]


def _free_data(b: SupportBuilder, block: Value) -> None:
    memory.free(b, b.get(block, Chunk.DATA, POINTER), b.get(block, Chunk.SIZE))


def _allocate(b: SupportBuilder, team: Value, bytes: Value) -> list[Value]:
    """Takes the smallest free block that fits and is not far too large; failing that, grows the largest below it."""
    size = b.max(b.apply("arith.minui", bytes, MAX_BLOCK), CACHE_LINE)

    def choose(block: Value, best: Value, least: Value) -> list[Value]:
        has = b.get(block, Chunk.SIZE)
        misfit = b.select(b.compare("sge", has, size), b.sub(has, size), b.sub(8 * MAX_BLOCK, has))
        is_usable = b.all(b.negate(b.is_set(b.get(block, Chunk.IN_USE))), b.compare("sle", has, b.mul(size, 4)))
        is_better = b.all(is_usable, b.compare("slt", misfit, least))
        return [b.select(is_better, block, best), b.select(is_better, misfit, least)]

    def add_block() -> list[Value]:
        with b.when(b.is_set(block := memory.record(b, Chunk.RECORD))):
            b.set(block, Chunk.NEXT, b.get(team, Team.BLOCKS))
            b.set(team, Team.BLOCKS, block)
        return [block]

    def take() -> list[Value]:
        with b.when(b.compare("slt", b.get(block, Chunk.SIZE), size)):
            _free_data(b, block)
            for field, value in zip((Chunk.DATA, Chunk.SIZE), memory.block(b, size)):
                b.set(block, field, value)
        b.set(block, Chunk.IN_USE, size)
        return [b.get(block, Chunk.DATA, POINTER)]

    best, _ = _each_block(b, team, [b.zero(POINTER), b.index(16 * MAX_BLOCK)], choose)
    (block,) = b.branch(b.is_set(best), lambda: [best], add_block)
    return [*b.branch(b.is_set(block), take, lambda: [block])]


def _release(b: SupportBuilder, team: Value, data: Value, gives_away: Value) -> list[Value]:
    """Marks a block as free.

    With `gives_away`, returns its contents in memory that the receiver must `free`, or null.
    """

    def mark_free(block: Value, used: Value) -> list[Value]:
        is_it = b.compare("eq", b.get(block, Chunk.DATA), b.address(data))
        used = b.select(is_it, b.get(block, Chunk.IN_USE), used)
        with b.when(is_it):
            b.set(block, Chunk.IN_USE, 0)
            if not b.is_linked:
                with b.when(b.is_set(gives_away)):
                    b.set(block, Chunk.DATA, 0)
                    b.set(block, Chunk.SIZE, 0)
        return [used]

    def copy() -> list[Value]:
        (given,) = b.call("malloc", size, results=[POINTER])
        with b.when(b.is_set(given)):
            b.call("memcpy", given, data, size, results=[POINTER])
        return [given]

    (size,) = _each_block(b, team, [b.index(0)], mark_free)
    return [*b.branch(b.is_set(gives_away), copy, lambda: [data])] if b.is_linked else [data]


def _default_threads(b: SupportBuilder) -> Value:
    """Returns the thread count for a program without Python: the environment's, or else the CPUs that it may use."""
    words = MAX_THREADS // 64
    (text,) = b.call("getenv", b.string(THREADS_VARIABLE), results=[POINTER])
    (asked,) = b.branch(b.is_set(text), lambda: b.call("atol", text, results=[WORD]), lambda: [b.index(0)])
    mask = b.on_stack(8 * words)
    filled = b.system("sched_getaffinity", 0, 8 * words, mask)
    with b.loop(0, filled, 8, [b.index(0)]) as loop:
        loop.next = [b.add(loop.carried[0], b.apply("math.ctpop", b.get(b.field(mask, loop.index), 0)))]
    cpus = b.min(loop.results[0], quota.allowed_cpus(b))
    return b.max(b.min(b.select(b.compare("sgt", asked, 0), asked, cpus), MAX_THREADS), 1)


def _exchange_spare(b: SupportBuilder, team: Value) -> Value:
    """Parks an idle team and returns null, or for null takes a parked team out.

    If it cannot, it returns its argument.
    """
    size = 8 * (MAX_SPARE_TEAMS if b.is_linked else 1)
    spares, given = b.variable("spare_teams", size), b.address(team)

    def step(offset: Value, _: Value) -> list[Value]:
        there = b.get(place := b.field(spares, offset), 0, ordering="monotonic")
        differs = b.compare("ne", b.is_set(there), b.is_set(given))
        (is_done,) = b.branch(differs, lambda: [b.swap(place, 0, there, given)], lambda: [differs])
        return [b.select(is_done, size, b.add(offset, 8)), b.select(is_done, there, given)]

    return b.pointer(b.repeat([b.index(0), given], lambda offset, _: b.compare("slt", offset, size), step)[1])


def _enter(b: SupportBuilder, threads: Value, scratch: Value) -> list[Value]:
    """Returns a team whose threads have `scratch` bytes each, or null if memory has run out."""
    spare = _exchange_spare(b, b.zero(POINTER))
    (team,) = b.branch(b.is_set(spare), lambda: [spare], lambda: [memory.record(b, Team.SIZE)])

    def given() -> list[Value]:
        return [b.get(threads, field) for field in Threads]

    def default() -> list[Value]:
        with b.when(b.negate(b.is_set(b.get(team, Team.DEFAULT_THREADS)))):
            b.set(team, Team.DEFAULT_THREADS, _default_threads(b))
        return [b.get(team, Team.DEFAULT_THREADS), b.index(0), b.index(0)]

    def set_up_threads() -> list[Value]:
        settings = b.branch(b.is_set(threads), given, default)
        size = b.apply("arith.andi", b.add(scratch, Arena.SCRATCH + PAGE - 1), -PAGE)
        (arenas,) = b.call("lowtide_allocate", team, b.mul(size, settings[0]), results=[POINTER])
        fields = Team.THREADS, Frame.GOMP_PARALLEL, Frame.OMP_THREAD_NUMBER, Frame.ARENAS, Frame.ARENA_SIZE
        for field, value in zip(fields, (*settings, arenas, size)):
            b.set(team, field, value)
        with b.when(b.negate(b.is_set(arenas))):
            b.call("lowtide_leave", team)
        return [b.select(b.is_set(arenas), team, arenas)]

    return [*b.branch(b.is_set(team), set_up_threads, lambda: [team])]


def _leave(b: SupportBuilder, team: Value) -> list[Value]:
    def mark_free(block: Value) -> list[Value]:
        b.set(block, Chunk.IN_USE, 0)
        return []

    _each_block(b, team, [], mark_free)
    with b.when(b.is_set(_exchange_spare(b, team))):
        _free_team(b, team)
    return []


def _free_team(b: SupportBuilder, team: Value) -> None:
    def free(block: Value) -> list[Value]:
        _free_data(b, block)
        memory.free(b, block, Chunk.RECORD)
        return []

    _each_block(b, team, [], free)
    memory.free(b, team, Team.SIZE)


def _unload(b: SupportBuilder) -> list[Value]:
    def step(team: Value) -> list[Value]:
        _free_team(b, team)
        return [_exchange_spare(b, b.zero(POINTER))]

    b.call("lowtide.stop", b.zero(POINTER))
    b.repeat([_exchange_spare(b, b.zero(POINTER))], b.is_set, step)
    return []


def _abandon(b: SupportBuilder, place: Value) -> list[Value]:
    """Releases the team that `place` points to, at most once, after a `longjmp` out of one of its loops."""
    with b.when(b.is_set(team := b.update(place, 0, "xchg", b.zero(POINTER)))):
        b.call("lowtide_leave", team)
    return []


def _run_in_steps(b: SupportBuilder, team: Value, arena: Value, begin: Value, end: Value) -> list[Value]:
    """Runs a chunk of the team's task, but not much of it once the launch is stopped. A chunk can take minutes."""

    def goes_on(at: Value, status: Value) -> Value:
        stop = b.get(b.arena(team, 0), Arena.STOP, ordering="monotonic")
        return b.all(b.compare("slt", at, b.min(end, stop)), b.negate(b.is_set(status)))

    def step(at: Value, _: Value) -> list[Value]:
        following = b.min(b.add(at, b.get(team, Team.STEP)), end)
        return [following, *b.call(b.get(team, Team.TASK, POINTER), team, arena, at, following, results=[WORD])]

    return [b.repeat([begin, b.index(0)], goes_on, step)[1]]


def _parallel(b: SupportBuilder, team: Value, task: Value, closure: Value, count: Value, work: Value) -> list[Value]:
    """Runs `task` as a kernel of `count` programs on the closure, and returns the status of one that failed."""
    work = b.max(b.apply("arith.minui", work, 1 << 30), 1)
    worth = b.div(b.mul(b.min(count, 1 << 30), work), THREAD_WORK)
    threads = b.max(b.min(b.min(count, worth), b.get(team, Team.THREADS)), 1)
    fields = Frame.ENTRY, Frame.SLOTS, Frame.PROGRAMS, Frame.THREADS, Frame.GRAIN
    for field, value in zip(fields, (task, closure, count, threads, b.max(b.div(CHUNK_WORK, work), 1))):
        b.set(team, field, value)
    if b.is_linked:
        b.set(team, Frame.ENTRY, b.function("lowtide.run_in_steps"))
        b.set(team, Team.TASK, task)
        b.set(team, Team.STEP, b.max(b.div(STEP_WORK, work), 1))
    b.set(place := b.on_stack(8), 0, team)
    with b.if_jumped_over("lowtide.abandon", place):
        b.call("lowtide_launch", team, results=[WORD])
    with b.loop(0, threads, 1, [b.index(0)]) as loop:
        loop.next = [b.max(loop.carried[0], b.get(b.arena(team, loop.index), Arena.STATUS))]
    return [*loop.results]


UNLOAD = "lowtide.unload"
FUNCTIONS: Functions = {
    UNLOAD: (_unload, []),
    "lowtide.abandon": (_abandon, [POINTER]),
    "lowtide.run_in_steps": (_run_in_steps, [POINTER, POINTER, WORD, WORD]),
    "lowtide_enter": (_enter, [POINTER, WORD]),
    "lowtide_leave": (_leave, [POINTER]),
    "lowtide_allocate": (_allocate, [POINTER, WORD]),
    "lowtide_release": (_release, [POINTER, POINTER, WORD]),
    "lowtide_parallel": (_parallel, [POINTER, POINTER, POINTER, WORD, WORD]),
}
