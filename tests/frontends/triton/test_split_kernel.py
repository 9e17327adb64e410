"""Kernels that are cut into parts, with the sizes set so low that every few ops make one."""

import fuzz
import numpy as np
import pytest
import triton
import triton.language as tl
from support import launch

import lowtide
from lowtide.frontends.triton.to_llvm import split_kernel


@pytest.fixture(autouse=True, params=[5, 40])
def parts(request, monkeypatch, fresh_caches):
    names, add_function = [], split_kernel.add_function
    monkeypatch.setattr(split_kernel, "HUGE", 0)
    monkeypatch.setattr(split_kernel, "PART", request.param)
    monkeypatch.setattr(split_kernel, "add_function", lambda *given: names.append(given[1]) or add_function(*given))
    return names


def test_values_and_errors_cross_parts(parts):
    @triton.jit
    def kernel(X, Out, rounds):
        i, total = tl.arange(0, 32), 0.0
        for step in range(rounds):
            x = tl.load(X + step * 32 + i)
            if tl.max(x, 0) > 40:
                total += tl.sum(tl.where(x > 35, x, 0), 0)
        tl.store(Out, total)

    launch(kernel, 1, x := np.arange(96, dtype="f"), out := np.zeros(1, "f"), 3)
    assert out[0] == x[36:].sum() and len(parts) > 3
    with pytest.raises(lowtide.Error, match=r"out-of-bounds load .* at byte 384 "):
        launch(kernel, 1, x, out, 4)


def test_a_random_kernel(parts):
    fuzzer = fuzz.fuzzer_named("triton")
    fuzz.attempt(fuzzer, 2, fuzzer.parts(2))  # It raises an error if a result is wrong.
    assert parts
