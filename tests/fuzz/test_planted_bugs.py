"""The fuzzers find bugs that are put into the compiler on purpose."""

from dataclasses import replace

import fuzz
import pytest

from lowtide.dialects import types
from lowtide.frontends.c.emit import checks
from lowtide.frontends.triton.addresses import assume, masks
from lowtide.passes import pointer_folds

PATIENCE = 300


def off_by_one(original):
    return lambda axis, step, start, end, inclusive: original(axis, step, start, end, not inclusive)


def always_disjoint(original):
    return lambda b, *rest: original(b, *rest) and b.constant(1, types.i1)


def no_overlap_test(original):
    return lambda e, condition, what: what == "arrays do not overlap" or original(e, condition, what)


def half_steps(original):
    def elements(b, offset, size):
        return original(b, replace(offset, steps={x: step // 2 for x, step in offset.steps.items()}), size)

    return elements


BUGS = {
    "mask analysis": ("triton", masks, "Limit", off_by_one),
    "alias test of a kernel": ("triton", assume, "_assume_disjoint", always_disjoint),
    "alias test of a nest": ("c", checks, "require", no_overlap_test),
    "GEP fold": ("c", pointer_folds, "variable_part", half_steps),
}


def programs_until_found(bug, first, monkeypatch):
    name, module, function, plant = BUGS[bug]
    fuzzer = fuzz.fuzzer_named(name)
    monkeypatch.setattr(module, function, plant(getattr(module, function)))
    for seed in range(first, first + PATIENCE):
        try:
            fuzz.attempt(fuzzer, seed, fuzzer.parts(seed))
        except AssertionError:
            return seed - first + 1
    return None


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_gives_a_wrong_result(bug, monkeypatch):
    assert programs_until_found(bug, 30_000, monkeypatch)
