"""A few seeds of each fuzzer. `make fuzz` runs thousands."""

import fuzz
import pytest
import random_c
import random_c_forms
import random_linalg
import random_races
import random_text
import random_triton


@pytest.mark.parametrize("first", [0, 3])
@pytest.mark.parametrize("fuzzer", [random_triton, random_linalg], ids=lambda fuzzer: fuzzer.__name__)
def test_random_programs(fuzzer, first, path):
    for seed in range(start := first + 100 * len(path), start + 3):
        print(f"seed {seed}:\n{fuzzer.show(seed, fuzzer.parts(seed)):.6000}")
        fuzzer.check(seed, fuzzer.parts(seed))


def test_random_programs_on_empty_tensors(monkeypatch):
    def has_an_empty_argument(seed):
        try:
            program = random_linalg.RandomProgram(seed, random_linalg.parts(seed))
        except (ValueError, IndexError):  # Such as the maximum of nothing.
            return False
        return any(each.array.size == 0 for each in program.arguments)

    monkeypatch.setattr(random_linalg, "SIZES", (0, 0, 0, *random_linalg.SIZES))
    seeds = [*filter(has_an_empty_argument, range(60))][:6]
    assert [fuzz.outcome(random_linalg, seed)[1] for seed in seeds] == [None] * 6


def test_planted_races():
    outcomes = [fuzz.outcome(random_races, seed) for seed in range(8)]
    assert [report for _, report in outcomes if report] == []
    assert {path for paths, _ in outcomes for path in paths} == {*random_races.FAST_PATHS}


def test_random_c():
    outcomes = [fuzz.outcome(random_c, seed) for seed in range(16)]
    assert [report for _, report in outcomes if report] == []
    assert sum("the new loops" in paths for paths, _ in outcomes) >= 3


def test_random_forms_of_c():
    outcomes = [fuzz.outcome(random_c_forms, seed) for seed in (1, 200297, 200516)]
    assert [report for _, report in outcomes if report] == []
    assert sum(len(paths) for paths, _ in outcomes) >= 8


def test_damaged_text():
    outcomes = [fuzz.outcome(random_text, seed) for seed in range(200)]
    assert [report for _, report in outcomes if report] == []
    assert any(paths for paths, _ in outcomes)


def test_a_failure_is_shrunk():
    assert fuzz.shrink(list(range(9)), lambda parts: {2, 7} <= {*parts}) == [2, 7]
