"""What a whole program has for the length of one call: a *team* of threads, and blocks of memory.

A team owns every block that it has handed out, so a call that fails half-way leaks nothing. One team is kept
between calls with its blocks, and a program that runs again allocates nothing.
"""

from collections.abc import Callable, Sequence

from lowtide.backend.support.writer import POINTER, WORD, Functions, Writer
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.runtime.abi import CHUNK_WORK, THREAD_WORK, Arena, Chunk, Frame, Team, Threads
from lowtide.settings import MAX_THREADS, THREADS_VARIABLE
from lowtide.target import CACHE_LINE

PAGE, HUGE_PAGE = 1 << 12, 1 << 21
MAX_BLOCK = 1 << 46
_MADV_HUGEPAGE = 14


def _each_block(b: Writer, team: Value, start: Sequence[Value], visit: Callable[..., Sequence[Value]]) -> list[Value]:
    """`visit` takes a block and some values, and gives the next values. It may free the block."""

    def step(block: Value, *values: Value) -> list[Value]:
        return [b.get(block, Chunk.NEXT, POINTER), *visit(block, *values)]

    return [*b.repeat([b.get(team, Team.BLOCKS, POINTER), *start], lambda block, *_: b.is_set(block), step)][1:]


def _allocate(b: Writer, team: Value, bytes: Value) -> list[Value]:
    """Takes the smallest free block that fits and is not far too large; failing that, grows the largest below it."""
    size = b.max(b.apply("arith.minui", bytes, MAX_BLOCK), CACHE_LINE)

    def choose(block: Value, best: Value, least: Value) -> list[Value]:
        has = b.get(block, Chunk.SIZE)
        misfit = b.select(b.compare("sge", has, size), b.sub(has, size), b.sub(8 * MAX_BLOCK, has))
        is_usable = b.all(b.negate(b.is_set(b.get(block, Chunk.IN_USE))), b.compare("sle", has, b.mul(size, 4)))
        is_better = b.all(is_usable, b.compare("slt", misfit, least))
        return [b.select(is_better, block, best), b.select(is_better, misfit, least)]

    def add_block() -> list[Value]:
        with b.when(b.is_set(block := b.zeroed(Chunk.RECORD))):
            b.set(block, Chunk.NEXT, b.get(team, Team.BLOCKS))
            b.set(team, Team.BLOCKS, block)
        return [block]

    def take() -> list[Value]:
        with b.when(b.compare("slt", b.get(block, Chunk.SIZE), size)):
            b.call("free", b.get(block, Chunk.DATA, POINTER))
            is_huge = b.compare("sge", size, 2 * HUGE_PAGE)
            alignment = b.select(is_huge, HUGE_PAGE, CACHE_LINE)
            whole = b.apply("arith.andi", b.sub(b.add(size, alignment), 1), b.sub(0, alignment))
            (data,) = b.call("aligned_alloc", alignment, whole, results=[POINTER])
            with b.when(b.all(is_huge, b.is_set(data))):
                b.call("madvise", data, whole, b.constant(_MADV_HUGEPAGE, types.i32))
            b.set(block, Chunk.DATA, data)
            b.set(block, Chunk.SIZE, b.select(b.is_set(data), whole, 0))
        b.set(block, Chunk.IN_USE, 1)
        return [b.get(block, Chunk.DATA, POINTER)]

    best, _ = _each_block(b, team, [b.zero(POINTER), b.index(16 * MAX_BLOCK)], choose)
    (block,) = b.branch(b.is_set(best), lambda: [best], add_block)
    return [*b.branch(b.is_set(block), take, lambda: [block])]


def _release(b: Writer, team: Value, data: Value, gives_away: Value) -> list[Value]:
    """Memory that is given away is its receiver's to `free`."""

    def visit(block: Value) -> list[Value]:
        with b.when(b.compare("eq", b.get(block, Chunk.DATA), b.address(data))):
            b.set(block, Chunk.IN_USE, 0)
            with b.when(b.is_set(gives_away)):
                b.set(block, Chunk.DATA, 0)
                b.set(block, Chunk.SIZE, 0)
        return []

    return _each_block(b, team, [], visit)


def _default_threads(b: Writer) -> Value:
    """For a program without Python: the environment's number, or else the CPUs that the process may use."""
    words = MAX_THREADS // 64
    (text,) = b.call("getenv", b.value("rt.string", [], POINTER, text=THREADS_VARIABLE), results=[POINTER])
    (asked,) = b.branch(b.is_set(text), lambda: b.call("atol", text, results=[WORD]), lambda: [b.index(0)])
    mask = b.variable("affinity", 8 * words)
    b.call("sched_getaffinity", b.zero(types.i32), b.index(8 * words), mask)
    with b.loop(0, 8 * words, 8, [b.index(0)]) as loop:
        loop.next = [b.add(loop.carried[0], b.apply("math.ctpop", b.get(b.field(mask, loop.index), 0)))]
    return b.max(b.min(b.select(b.compare("sgt", asked, 0), asked, loop.results[0]), MAX_THREADS), 1)


def _swap_spare(b: Writer, team: Value) -> Value:
    return b.update(b.variable("spare_team"), 0, "xchg", team, "acq_rel")


def _enter(b: Writer, threads: Value, scratch: Value) -> list[Value]:
    """Gives a team whose threads have `scratch` bytes each, or null."""
    spare = _swap_spare(b, b.zero(POINTER))
    (team,) = b.branch(b.is_set(spare), lambda: [spare], lambda: [b.zeroed(Team.SIZE)])

    def given() -> list[Value]:
        return [b.get(threads, field) for field in Threads]

    def default() -> list[Value]:
        with b.when(b.negate(b.is_set(b.get(team, Team.DEFAULT_THREADS)))):
            b.set(team, Team.DEFAULT_THREADS, _default_threads(b))
        return [b.get(team, Team.DEFAULT_THREADS), b.index(0), b.index(0)]

    def equip() -> list[Value]:
        settings = b.branch(b.is_set(threads), given, default)
        size = b.apply("arith.andi", b.add(scratch, Arena.SCRATCH + PAGE - 1), -PAGE)
        (arenas,) = b.call("lowtide_allocate", team, b.mul(size, settings[0]), results=[POINTER])
        fields = Team.THREADS, Frame.GOMP_PARALLEL, Frame.OMP_THREAD_NUMBER, Frame.ARENAS, Frame.ARENA_SIZE
        for field, value in zip(fields, (*settings, arenas, size)):
            b.set(team, field, value)
        with b.when(b.negate(b.is_set(arenas))):
            b.call("lowtide_leave", team)
        return [b.select(b.is_set(arenas), team, arenas)]

    return [*b.branch(b.is_set(team), equip, lambda: [team])]


def _leave(b: Writer, team: Value) -> list[Value]:
    def vacate(block: Value) -> list[Value]:
        b.set(block, Chunk.IN_USE, 0)
        return []

    _each_block(b, team, [], vacate)
    return _keep(b, team)


def _unload(b: Writer) -> list[Value]:
    b.call("lowtide.stop", b.zero(POINTER))
    return _keep(b, b.zero(POINTER))


def _keep(b: Writer, team: Value) -> list[Value]:
    """In place of the spare team."""
    with b.when(b.is_set(other := _swap_spare(b, team))):
        _each_block(b, other, [], lambda at: [*b.call("free", b.get(at, Chunk.DATA, POINTER)), *b.call("free", at)])
        b.call("free", other)
    return []


def _parallel(b: Writer, team: Value, task: Value, closure: Value, count: Value, work: Value) -> list[Value]:
    """Runs `task` as a kernel of `count` programs, whose one argument is the closure. Gives a failed one's status."""
    work = b.max(b.apply("arith.minui", work, 1 << 30), 1)
    worth = b.div(b.mul(b.min(count, 1 << 30), work), THREAD_WORK)
    threads = b.max(b.min(b.min(count, worth), b.get(team, Team.THREADS)), 1)
    fields = Frame.ENTRY, Frame.SLOTS, Frame.PROGRAMS, Frame.THREADS, Frame.GRAIN
    for field, value in zip(fields, (task, closure, count, threads, b.max(b.div(CHUNK_WORK, work), 1))):
        b.set(team, field, value)
    b.call("lowtide_launch", team, results=[WORD])
    with b.loop(0, threads, 1, [b.index(0)]) as loop:
        loop.next = [b.max(loop.carried[0], b.get(b.arena(team, loop.index), Arena.STATUS))]
    return [*loop.results]


UNLOAD = "lowtide.unload"
FUNCTIONS: Functions = {
    UNLOAD: (_unload, []),
    "lowtide_enter": (_enter, [POINTER, WORD]),
    "lowtide_leave": (_leave, [POINTER]),
    "lowtide_allocate": (_allocate, [POINTER, WORD]),
    "lowtide_release": (_release, [POINTER, POINTER, WORD]),
    "lowtide_parallel": (_parallel, [POINTER, POINTER, POINTER, WORD, WORD]),
}
