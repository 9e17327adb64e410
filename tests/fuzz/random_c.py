"""Random loop nests give the same bits as clang's build."""

import platform
import random
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from c_tools import EXACT, Pair, array

from lowtide.frontends.c import optimise
from lowtide.frontends.c.emit import emit, gates, inspectors
from lowtide.frontends.c.importer.screen import Screen
from lowtide.frontends.c.schedule import schedule, stencils
from lowtide.rewrite.builder import Builder
from lowtide.target import Target

ROW, MARGIN = 100, 8
"""With sizes up to 40, every subscript is between -MARGIN and ROW - MARGIN."""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.chance = self.random.choice, lambda p: self.random.random() < p
        self.type = self.pick(["unsigned", "unsigned", "double", "float"])
        self.row = self.pick(["ld", str(ROW)])
        self.has_local = False
        self.wildness = self.pick([0.0, 0.15, 0.4])

    def subscript(self, name, loops):
        if not self.chance(self.wildness):
            return name
        other, small = self.pick(loops), self.pick([1, 2])
        return self.pick(
            [
                *[f"{name} + {small}", f"{name} - {small}"] * 3,
                *[f"n - {name} + 40 - n", f"2 * {name}", f"{name} + {other}", str(small), other, f"{name} / 2"],
                *[f"({name} < 3 ? 3 : {name})", f"({name} + {other} >= m ? m - 1 : {name} + {other})"],
            ]
        )

    def element(self, loops, arrays="abcvw"):
        name, axes = self.pick(arrays), self.random.sample(loops, min(2, len(loops))) * 2
        if self.chance(0.6):
            axes = sorted(axes[:2])
        x, y = (self.subscript(each, loops) for each in axes[:2])
        return f"{name}[{self.pick([x, y])}]" if name in "vw" else f"{name}[({x}) * {self.row} + {y}]"

    def value(self, loops, depth=2):
        if depth == 0 or self.chance(0.2):
            return self.pick([self.element(loops)] * 8 + ["s", "t", "3", f"(T){self.pick(loops)}"])
        x, y = self.value(loops, depth - 1), self.value(loops, depth - 1)
        forms = [f"({x} + {y})", f"({x} - {y})", f"({x} * {y})"] * 3
        return self.pick([*forms, f"({x} < {y} ? {x} : {y})", f"({self.condition(loops)} ? {x} : {y})"])

    def condition(self, loops):
        x, y = self.pick(loops), self.pick([*loops, "m - 3", "5"])
        data = f"{self.element(loops)} > {self.element(loops)}"
        return self.pick([f"{x} < {y}", f"{x} != {y}", f"{x} >= {y} && {x} < n - 2", f"{x} % 3 == 0", data])

    def statement(self, loops):
        if len(loops) >= 3 and self.chance(0.6):
            i, j, k = self.random.sample(loops[-3:], 3)
            x, y = (
                self.pick(["{}[{} * R + {}]", "{0}[{2} * R + {1}]"]).format(self.pick("abbcc"), n, k) for n in (i, j)
            )
            term = self.pick([f"{x} * {y}"] * 3 + [f"({x} - {y}) * ({x} + 1)"])
            return f"{self.pick([f'a[{i} * R + {j}]'] * 3 + ['s'])} {self.pick('+-')}= {term};".replace("R", self.row)
        if len(loops) == 2 and self.chance(0.1):
            return f"{self.pick(['*p++', 'c[count++]'])} = {self.value(loops)};"
        if self.chance(self.wildness / 4):
            return f"if ({self.condition(loops)}) continue;"
        target = self.pick([self.element(loops, "aabv")] * 4 + ["s", "t"])
        text = f"{target} {self.pick(['=', '+=', '='])} {self.value(loops)};"
        return f"if ({self.condition(loops)}) {text}" if self.chance(self.wildness / 2) else text

    def loop(self, loops, depth):
        name, outer = "ijkl"[len(loops)], "(int)" + self.pick(loops or ["0"])
        first, last = self.pick(["0", "0", "1"]), self.pick(["n", "m", "n", "n - 1"])
        if loops and self.chance(0.35):
            first, last = self.pick([(first, outer), (f"{outer} + 1", last), (outer, last), ("0", "3"), ("0", "20")])
        heads = [f"int {name} = {first}; {name} < {last}; {name}++"] * 6
        heads += [
            f"long {name} = {last} - 1; {name} >= {first}; {name}--",
            f"int {name} = {first}; {name} < {last}; {name} += 2",
        ]
        heads += [f"size_t {name} = {first}; {name} < (size_t)n; {name}++", f"int {name} = 0; {name} != m; ++{name}"]
        inner = [*loops, name]
        parts = [self.loop(inner, depth - 1) if depth > 1 else self.statement(inner)]
        while self.chance(0.35) and len(parts) < 3:
            extra = self.loop(inner, depth - 1) if depth > 1 and self.chance(0.3) else self.statement(inner)
            parts.insert(self.random.randint(0, len(parts)), extra)
        if depth > 1 and not self.has_local and self.chance(0.15):
            self.has_local, index = True, self.pick(["1", "0", f"{name} & 3", "m & 3"])
            parts = [re.sub(r"\b[st]\b", "u[1]", each) for each in parts]
            parts = ["T u[4] = {0};", f"u[{index}] = {self.value(inner)};", *parts]
            parts.append(f"{self.element(inner, 'av')} += u[1] - u[0];")
        if depth > 1 and self.chance(0.4):
            parts = [f"s = {self.pick(['0', self.element(inner)])};", *parts, f"{self.element(inner, 'av')} = s;"]
        return f"for ({self.pick(heads)}) {{\n" + "\n".join(parts) + "\n}"

    def stencil(self):
        def near():
            dy, dx = (self.pick([-2, -1, -1, 0, 0, 0, 1, 1]) for _ in range(2))
            return f"{self.pick('abc')}[(j + {dy}) * {self.row} + k + {dx}]"

        sweep = "for (int j = 1; j < n; j++) for (int k = 0; k < m; k++)"
        here = f"[j * {self.row} + k]"

        def stage():
            update = f"{sweep} {self.pick('abc')}{here} = {near()} - {near()} * 3;"
            swap = f"{sweep} {{ T x = {near()}; a{here} += b{here}; b{here} = x; }}"
            edge = f"for (int k = 0; k < m; k++) a[{self.pick('0n')} * {self.row} + k] = v[i];"
            return self.pick([update, update, update, swap, edge])

        stages = [stage() for _ in range(self.random.randint(1, 3))]
        return "for (int i = 0; i < m; i++) {\n" + "\n".join(stages) + "\n}"

    def crossed(self):
        def read():
            row = self.pick(["j", "j + 2", "LAST - j", "2 * j"])
            return f"{self.pick('bcca')}[({row}) * {self.row} + i - {self.pick('01')}]"

        value = self.pick([read(), f"{read()} - {read()}", f"{read()} * {self.value(['i', 'j'], 1)}"])
        value = value.replace("LAST", last := self.pick(["m", "m", "m", "i"]))
        return f"for (int i = 1; i < n; i++) for (int j = 0; j < {last}; j++) a[i * {self.row} + j] = {value};"

    def program(self):
        body, result = self.loop([], self.pick([1, 2, 2, 2, 3, 3, 3])), self.pick(["0", "0", "s + t", "count"])
        body = self.pick([self.stencil, self.stencil, self.crossed])() if self.chance(0.22) else body
        if self.chance(0.3):
            body += "\n" + self.loop([], 2)
        if self.chance(0.2):
            body = "static int sizes[2]; sizes[0] = n; sizes[1] = m; *(volatile int *)sizes;\n" + body
            body = re.sub(r"< ([nm]);", lambda size: f"< sizes[{'nm'.index(size[1])}];", body)
        head = "T f(int n, int m, int ld, T *a, T *b, T *c, T *v, T *w)"
        return (
            f"typedef {self.type} T;\n{head} {{\nT s = 1, t = 2, *p = w; int count = 0;\n{body}\nreturn {result};\n}}\n"
        )


PARALLEL = Builder.parallel


@contextmanager
def backwards(b, count, work):
    """Shows a wrong claim of independence every time, which threads would not."""
    with PARALLEL(b, 1, work), b.loop(0, count) as loop:
        yield b.sub(b.sub(count, 1), loop.index)


def parts(seed):
    return Writer(seed).program().splitlines()


def show(seed, lines):
    return "\n".join(lines)


def built(source, pick, *options, is_verified=True):
    """Builds both versions, with every size threshold so low that small arrays reach each part of the new loops."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.multiple(gates, WORTH_RESTRUCTURING=0, WORTH_THREADS=0, READ_ROW=0, WRITTEN_ROW=0, SHORTEST_SWEEP=0),
        patch.object(inspectors, "SLOWDOWN", 0),
        patch.object(optimise, "LIGHTEST_LOOP", 0),
        patch.object(Screen, "objection", lambda *_: None),
        patch.multiple(schedule, BLOCK=9, STRIP=16, TILE=7),
        patch.object(emit, "FEWEST_TASKS", 5),
        patch.dict(stencils.SIZES, {2: (3, 5)}),
        patch.object(Target, "caches", (1, 1)),  # So that a product has several slabs.
        patch.object(Builder, "parallel", backwards),
    ):
        cpu = pick([[], [], ["-march=x86-64"]] if HOST_IS_X86 else [[]])
        return Pair(Path(folder), source, EXACT, *options, *cpu, is_verified=is_verified)


def check(seed, lines):
    """Gives whether the new loops ran."""
    (writer := Writer(seed)).program()
    pair = built(show(seed, lines), writer.pick)
    dtype, fast = {"unsigned": np.uint32, "double": np.float64, "float": np.float32}[writer.type], 0
    for n, m, row, overlap in [
        (37, 40, ROW, 0),
        (40, 19, ROW, 0),
        (1, 2, ROW, 0),
        (0, 9, ROW, 0),
        (33, 21, 17, 0),
        (30, 30, ROW, 1),
    ]:
        arrays = [array(2 * ROW * ROW, dtype=dtype, seed=each)[MARGIN * ROW + MARGIN :] for each in range(5)]
        if overlap:
            arrays[writer.pick([1, 2, 3])] = arrays[0][writer.pick([0, 1, 9]) :]
        fast += bool(pair.check("f", n, m, row, *arrays))
    return ["the new loops"] * bool(fast)


HOST_IS_X86 = platform.machine() == "x86_64"


FAST_PATHS = {
    "the new loops": (),
    "vectors": ("simd.map", "simd.reduce"),
    "tiled transposes": ("memref.copy",),
    "the micro-kernel": ("vector.store",),
}
