"""Random kernels full of awkward addresses, masks, loops, overlap and types, against the same text run by NumPy."""

import random
from contextlib import nullcontext
from unittest.mock import patch

import ml_dtypes
import numpy as np
from support import jit_source, launch

from lowtide.frontends.triton.addresses import triton_to_structured

SIZE = 4096
STORED = [np.int32] * 4 + [
    np.int8,
    np.uint8,
    np.int16,
    np.int64,
    np.float16,
    ml_dtypes.bfloat16,
    np.float32,
    np.float64,
]
"""What X and Y hold. The arithmetic is in int32."""
LAUNCHES = [(False, 100, 0, 0), (True, 100, 0, 0), (False, 2**31 - 20, 0, 0)]
LAUNCHES += [
    (False, big, a, b) for a, b, big in [(-42, 0, 100), (0, -42, -100), (-42, 64, -100), (64, -42, 100), (64, 64, -4)]
]
"""Overlap, `big`, and what is added to `a` and `b`. The later ones make masks that are all on or all off."""


class OutOfBounds(Exception):
    pass


class Pointer:
    __array_ufunc__ = None

    def __init__(self, memory, offset):
        self.memory, self.offset = memory, np.asarray(offset, np.int64)

    def __add__(self, step):
        return Pointer(self.memory, self.offset + step)

    def live(self, mask):
        offset, mask = np.broadcast_arrays(self.offset, mask)
        if (mask & ((offset < 0) | (offset >= SIZE))).any():
            raise OutOfBounds
        return offset, mask


class Language:
    """The part of `triton.language` that the programs use."""

    where, minimum, trans = staticmethod(np.where), staticmethod(np.minimum), staticmethod(np.transpose)

    def arange(self, start, end):
        return np.arange(start, end, dtype=np.int32)

    def sum(self, x, axis, keep_dims):
        return x.sum(axis, np.int32, keepdims=keep_dims)

    def cumsum(self, x, axis):
        return x.cumsum(axis, np.int32)

    int8, int32 = np.int8, np.int32

    def cast(self, x, dtype):
        return x.astype(dtype)

    def dot(self, x, y, out_dtype):
        return x.astype(out_dtype) @ y

    def atomic_add(self, pointer, value, mask):
        offset, mask = pointer.live(mask)
        np.add.at(pointer.memory, offset[mask], np.broadcast_to(value, mask.shape)[mask])

    def load(self, pointer, mask, other):
        offset, mask = pointer.live(mask)
        return np.where(mask, pointer.memory[np.where(mask, offset, 0)].astype(np.int32), np.int32(other))

    def store(self, pointer, value, mask):
        offset, mask = pointer.live(mask)
        pointer.memory[offset[mask]] = np.broadcast_to(value, mask.shape)[mask].astype(pointer.memory.dtype)


def parts(seed):
    """The kernel's statements. «x ¦op¦ y» is a division, and ¤ a cast, which NumPy spells differently."""
    stored = "«{} ¦%¦ 251»" if np.dtype(STORED[seed % len(STORED)]).kind not in "iu" else "{}"
    pick = random.Random(seed).choice
    rows, columns = pick([(1, 128), (1, 512), (4, 64), (16, 16), (32, 32), (32, 2), (8, 8)])
    values, pointers = ["x", "y"], ["p", "q"]

    def scalar():
        return pick(["a", "b", "(a - b)", "2", "3", "17", "(b * 3)"])

    def index(depth=2):
        if depth == 0:
            return pick(["r", "c", "c", f"(r * {columns} + c)", "(c + r * a)"])
        inner = index(depth - 1)
        forms = [
            f"({inner} + {scalar()})",
            f"({inner} - {scalar()})",
            f"({scalar()} - {inner})",
            f"({inner} * {pick('23a')})",
        ]
        forms += [f"«{inner} ¦%¦ {pick(['a', 'b', '24'])}»", f"«{inner} ¦//¦ {pick(['a', 'b', '16'])}»", inner, inner]
        return pick([*forms, f"({inner} + {index(0)})", f"({inner} + big - big)", f"tl.minimum({inner}, a)"])

    def mask():
        def comparison():
            return (
                f"({pick([index(1), 'r', 'c', 'c', '(c + big)', 'a'])} {pick(['<', '<', '<=', '>', '>='])} {scalar()})"
            )

        return pick(
            [comparison(), f"{comparison()} & {comparison()}", f"{comparison()} | {comparison()}", "r >= 0", "r >= 0"]
        )

    def value(depth=2):
        if depth == 0:
            address = pick([f"{pick('XY')} + zero + (1500 + {index()})", pick(pointers)])
            return pick([pick(values), f"tl.load({address}, {mask()}, {pick('05')})¤"])
        x, axis = value(depth - 1), pick("01")
        forms = [
            f"({x} + {value(depth - 1)})",
            f"({x} * 3 - {pick(values)})",
            f"tl.where({mask()}, {x}, {pick(values)})",
        ]
        forms += [f"(tl.sum({x}, {axis}, keep_dims=True) + {pick(values)})", f"tl.cumsum({x}, {axis})", x]
        if rows == columns:
            sides = ", ".join(f"tl.cast({each}, tl.int8)" for each in (x, pick(values)))
            forms += [f"tl.trans({x})", f"tl.dot({sides}, out_dtype=tl.int32)"]
        return pick([*forms, f"«{x} ¦//¦ 7»"])

    def place(arrays="XY"):
        """Different elements go to different addresses, so the order of a store does not matter."""
        layout = pick([f"r * {columns} + c", f"r * {columns + 3} - c", f"c * {rows} + r", f"(r * {columns} + c) * 2"])
        return f"{pick(arrays)} + (1500 + {scalar()}) + ({layout})"

    def box():
        return " & ".join(f"({side} < {pick('ab')})" for side in pick(["c", "r", "rc", "rc", ["r", "c + 3"]]))

    def irregular(array, *, distinct=False):
        """Returns addresses with one axis that wraps around zero, one or several times, or is indexed."""
        (side, size), (other, length) = pick([[("r", rows), ("c", columns)], [("c", columns), ("r", rows)]])
        moduli = [str(size), str(size + 3)] if distinct else ["a", "b", "(a + 30)", str(size), "(b * 0 + 999)"]
        start = pick(["0", "5", "a", "b"] if not distinct else ["0", "5", "(a * a)"])
        along = pick([f"«({side} + {start}) ¦%¦ {pick(moduli)}»"] * 2 + [f"({side} ^ {pick('135')})"])
        if not distinct:
            read = f"(tl.load(Y + {side}, {side} < a, 1)¤ & 15)"
            along = pick([along, along, f"«({side} * 2 + b) ¦%¦ a»", read, f"({read} - {side})"])
        terms = pick([f"{along} * {length} + {other}", f"{along} + {other} * {size + 8}"])
        return f"{array} + (1500 + {scalar()}) + {terms if distinct else pick([terms, f'{along} * -3 + {other}'])}"

    def irregular_tile():
        """Returns a copy from irregular addresses to others, which may overlap them."""
        loaded = f"tl.load({irregular('X')}, {pick([box(), 'r < 999'])}, {pick('05')})¤"
        return f"tl.store({irregular(pick(['Out', 'Y']), distinct=True)}, {loaded}, {box()})"

    def tile():
        """Returns what most real kernels do: a load within one box, and a store within another."""
        loads = " + ".join(f"tl.load({place()}, {box()}, {pick('05')})¤" for _ in range(pick([1, 1, 2])))
        return f"tl.store({place(['Out'])}, {loads}, {box()})"

    def statements(depth, indent):
        for _ in range(pick([2, 3]) if depth < 2 else 4):
            kind = pick(["assign", "assign", "store", "update", "step", "swap"] + ["for", "if"] * (depth > 0))
            if kind in ("for", "if"):
                yield indent + (f"for _ in range({pick('023')} + a * 0):" if kind == "for" else f"if {scalar()} > a:")
                yield from statements(depth - 1, indent + "    ")
            else:
                pointer = pick(pointers)
                updated = f"(tl.load({pointer}, c < b, 0)¤ + {pick(values)})"
                yield (
                    indent
                    + {
                        "assign": f"{pick(values)} = {value()}",
                        "store": f"tl.store({pick([place(), pointer])}, {stored.format(value(1))}, {mask()})",
                        "update": f"tl.store({pointer}, {stored.format(updated)}, c < b)",
                        "step": f"{pointer} = {pointer} + {scalar()}",
                        "swap": pick(["x, y = y, x", "p, q = q, p"]),
                    }[kind]
                )

    return [
        "def kernel(X, Y, Out, Sums, a, b, big):",
        f"    r, c = tl.arange(0, {rows})[:, None], tl.arange(0, {columns})[None, :]",
        "    zero = r * 0 + c * 0",
        f"    x, y, p, q = r + c, r - c, {place()}, {place()}",
        *statements(2, "    "),
        f"    tl.store(Out + r * {columns} + c, x + y * 7, {pick([box(), 'r >= 0'])})",
        f"    tl.atomic_add(Sums + zero + (1500 + {index()}), {pick(['r - c', 'r - c', 'x'])}, {mask()})",
        f"    {tile()}",
        f"    {irregular_tile()}",
    ]


def show(seed, lines):
    return "\n".join(lines).translate({ord("«"): "(", ord("»"): ")", ord("¦"): None, ord("¤"): ".to(tl.int32)"})


def divide(x, operator, y):
    remainder = np.fmod(x, y)
    return remainder if operator == "%" else (x - remainder) // y


def check(seed, lines):
    """Two seeds in three get views for every wrapped or indexed block, even where a gather would be faster."""
    with patch.object(triton_to_structured, "views_pay_off", return_value=True) if seed % 3 else nullcontext():
        compare(seed, lines)


def compare(seed, lines):
    numpy_text = "\n".join(lines).replace("«", "divide(").replace("»", ")").replace(" ¦", ", '").replace("¦ ", "', ")
    scope = {"tl": Language(), "divide": divide}
    exec(numpy_text.replace("¤", ""), scope)
    kernel, numbers = jit_source(show(seed, lines)), np.random.default_rng(seed)
    for overlap, big, *shifts in LAUNCHES:
        a, b = (int(n) | 1 for n in numbers.integers(2, 40, 2) + shifts)
        dtypes = [STORED[seed % len(STORED)]] * 2 + [np.int32] * 2
        got = [numbers.integers(-99, 99, SIZE).astype(dtype) for dtype in dtypes]
        want, order = [each.copy() for each in got], [0, 1 - overlap, 2, 3]
        try:
            with np.errstate(over="ignore"):
                scope["kernel"](*(Pointer(want[n], 0) for n in order), *np.int32([a, b, big]))
        except OutOfBounds:
            continue  # Triton drops a load whose result is unused, so an error is not certain.
        launch(kernel, 1, *(got[n] for n in order), a, b, big)
        for result, right in zip(got, want):
            np.testing.assert_array_equal(result.astype(float), right.astype(float), f"{a=}, {b=}, {big=}, {overlap=}")


FAST_PATHS = {
    "strided blocks": ("tts.load", "tts.store"),
    "wrapped or indexed views": ("tensor.insert_slice",),
    "indexed rows": ("tts.make_gather_scatter_tptr",),
    "unlocked atomics": ("rt.update",),
    "the micro-kernel": ("linalg_ext.matmul_into",),
    "vectors": ("vector.broadcast", "vector.step"),
}
