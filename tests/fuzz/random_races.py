"""Random kernels that have no race unless the argument `plant` names one of their parts, which then has one.

Part k works on its own arguments Dk, Fk and Ok: data, flags and output. The sound launch must pass, and each planted
race must be reported, with both lines in that part and at an element that two programs touch.
"""

import random
import re
from textwrap import dedent, indent

import numpy as np
from support import jit_source, launch

import lowtide
from lowtide import gpu_model

SIZE = 4096
MODEL = gpu_model.GpuModel(checks=frozenset({"races", "views"}))
FAST_PATHS = {"a strided box": ["tts.store"], "a gather": ["ptr.gather"], "a wait": ["scf.while"]}


class Part:
    """Holds a layout of one tile for each program, and two programs to set against each other."""

    def __init__(self, number, programs):
        self.random = r = random.Random(number)
        self.programs, self.dtype = programs, r.choice([np.int8, np.int16, np.int32, np.int32, np.int64, np.float32])
        self.culprit, self.victim = r.sample(range(programs), 2)
        self.block = r.choice([1, 2, 4]), r.choice([1, 8, 32, 64])
        self.live = [r.choice([size, r.randint(1, size)]) for size in self.block]
        counts, step, self.steps, self.first = [programs, *self.live], r.choice([1, 1, 1, 2]), [0, 0, 0], r.randrange(9)
        for axis in r.sample(range(3), 3) if r.random() < 0.5 else (2, 1, 0):
            self.steps[axis] = step
            if r.random() < 0.15:
                self.steps[axis], self.first = -step, self.first + step * (counts[axis] - 1)
            step = step * counts[axis] + r.choice([0, 0, 1])
        self.disguise = r.choice(["{}", "{}", "({}).to(tl.int64)", "({} + 8192) % 8192", "tl.load(Same + {}, {mask})"])
        self.text, self.contested = r.choice([tiles, tiles, tiles, alike, totals, lock, last, chain, barrier])(self)

    @property
    def mask(self):
        return f"(rows < {self.live[0]}) & (columns < {self.live[1]})"

    def at(self, owner):
        offsets = f"{self.first} + {owner} * {self.steps[0]} + rows * {self.steps[1]} + columns * {self.steps[2]}"
        return "D + " + self.disguise.format(f"({offsets})", mask=self.mask)

    def elements(self, *owners):
        places = ((owner, *place) for owner in owners for place in np.ndindex(*self.live))
        return {self.first + int(np.dot(self.steps, place)) for place in places}

    def load(self, owner):
        return f"tl.store(O + p, tl.load(O + p) + tl.sum(tl.load({self.at(owner)}, {self.mask}, 0)))"

    def store(self, owner, value):
        return f"tl.store({self.at(owner)}, {value}, {self.mask})"

    def update(self, owner):
        return self.store(owner, f"tl.load({self.at(owner)}, {self.mask}) + 1")

    def add(self, owner):
        self.dtype = self.dtype if np.dtype(self.dtype).itemsize > 2 else np.int32
        return f"tl.atomic_add({self.at(owner)}, 1, {self.mask})"


def tiles(t):
    """Each program works on its own tile, but for one step of the culprit."""
    steps = [
        lambda owner: t.store(owner, "4 * p + 4"),
        *t.random.choices([t.load, t.update, t.add], k=t.random.randrange(3)),
    ]
    wrong, stray = t.random.randrange(len(steps)), f"tl.where(racy & (p == {t.culprit}), {t.victim}, p)"
    return "\n".join(step(stray if n == wrong else "p") for n, step in enumerate(steps)), t.elements(t.victim)


def alike(t):
    return f"{t.store(0, f'5 + (racy & (p == {t.culprit}))')}\n{t.load(0)}", t.elements(0)


def totals(t):
    plain = t.random.choice([t.load(0), t.store(0, 50), t.update(0)])
    return f"if racy & (p == {t.culprit}):\n    {plain}\n{t.add(0)}", t.elements(0)


def _weakened(statement, semantics):
    return f"if racy:\n    {statement.format('relaxed')}\nelse:\n    {statement.format(semantics)}"


def _signal_and_wait(t, signal, wait):
    """Returns the two statements, of which one orders nothing in the racy kernel."""
    forms = [(signal, t.random.choice(["release", "acq_rel"])), (wait, t.random.choice(["acquire", "acq_rel"]))]
    wrong = t.random.randrange(2)
    if wrong == 0:
        forms[1] = wait, "acquire"  # Taking a lock with `acq_rel` would release too.
    return [_weakened(*form) if n == wrong else form[0].format(form[1]) for n, form in enumerate(forms)]


def lock(t):
    give, take = _signal_and_wait(t, "tl.atomic_xchg(F, 0, sem='{}')", "while tl.atomic_cas(F, 0, 1, sem='{}'): pass")
    if "relaxed" in take:
        give = give.replace("acq_rel", "release")
    return f"{take}\n{t.update(0)}\n{give}", t.elements(0)


def last(t):
    count = _weakened("ticket = tl.atomic_add(F, 1, sem='{}')", "acq_rel")
    gather = f"if ticket == {t.programs - 1}:\n    for q in range({t.programs}): {t.load('q')}\n    tl.store(F, 0)"
    return f"{t.store('p', 'p + 1')}\n{count}\n{gather}", t.elements(*range(t.programs))


def chain(t):
    other = t.random.choice(["(p - 1)", "(p + 1)"])
    give, take = _signal_and_wait(
        t, "tl.atomic_xchg(F + p, 1, sem='{}')", f"while tl.atomic_add(F + {other}, 0, sem='{{}}') == 0: pass"
    )
    look = f"if ({other} >= 0) & ({other} < {t.programs}):\n{indent(f'{take}{chr(10)}{t.load(other)}', '    ')}"
    return f"{look}\n{t.store('p', 'p + 1')}\n{give}", t.elements(*range(t.programs))


def barrier(t):
    """Programs write their tiles, read another's, and write again. One of the two barriers may be skipped."""
    skipped = t.random.randrange(2)
    meet = [
        f"if {'not racy' if n == skipped else 'True'}:\n    tl.atomic_add(F + {n}, 1)\n"
        f"    while tl.atomic_add(F + {n}, 0) < {t.programs}: pass"
        for n in range(2)
    ]
    other = f"((p + {t.random.randrange(1, t.programs)}) % {t.programs})"
    steps = [t.store("p", "p + 1"), meet[0], t.load(other), meet[1], t.update("p")]
    return "\n".join(steps), t.elements(*range(t.programs))


def _grid(seed):
    return random.Random(seed).choice([(2,), (3,), (7,), (2, 3), (1, 2, 2), (2, 2, 2)])


def parts(seed):
    r = random.Random(seed)
    return [r.randrange(10**9) for _ in range(r.randint(1, 4))]


def _program(seed, numbers):
    """Returns the kernel's text, and each part with its lines."""
    head = f"""\
        def kernel(plant, Same, {"".join(f"D{k}, F{k}, O{k}, " for k in range(len(numbers)))}):
            p = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))"""
    lines, placed = dedent(head).splitlines(), []
    for k, number in enumerate(numbers):
        part, start = Part(number, int(np.prod(_grid(seed)))), len(lines) + 1
        rows, columns = part.block
        text = (
            f"racy, rows, columns = plant == -2 - {k}, tl.arange(0, {rows})[:, None], tl.arange(0, {columns})[None, :]"
        )
        lines += indent(re.sub(r"\b([DFO])\b", rf"\g<1>{k}", f"{text}\n{part.text}"), "    ").splitlines()
        placed.append((part, range(start, len(lines) + 1)))
    return "\n".join(lines) + "\n", placed


def show(seed, numbers):
    return f"grid {_grid(seed)}\n{_program(seed, numbers)[0]}"


def check(seed, numbers):
    text, placed = _program(seed, numbers)
    kernel = jit_source(text)

    def report(plant):
        kinds = [dtype for part, _ in placed for dtype in (part.dtype, np.int32, np.float32)]
        arrays = [np.zeros(SIZE, dtype) for dtype in kinds]
        try:
            with gpu_model.standing_in_for(MODEL):
                launch(kernel, _grid(seed), -2 - plant, np.arange(SIZE, dtype=np.int32), *arrays)
        except lowtide.Error as error:
            return str(error)

    assert report(-1) is None
    for k, (part, lines) in enumerate(placed):
        message = report(k)
        assert message, f"the race in part {k} was missed"
        element, name = re.search(r"data race .* element \[(\d+)\] of '(\w+)'", message).groups()
        assert name == f"D{k}" and int(element) in part.contested, message
        assert [int(line) in lines for line in re.findall(r">:(\d+):", message)] == [True, True], message
        assert len({*re.findall(r"program (\(.*?\))", message)}) == 2, message
        assert report(k) == message
