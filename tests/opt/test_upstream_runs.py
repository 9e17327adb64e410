"""Executes triton-shared's public cases before and after `--triton-to-linalg-experimental`, where they are at hand."""

from pathlib import Path

import numpy as np
import pytest
from tools import after

import lowtide
from lowtide import opt
from lowtide.dialects import control, tt, types
from lowtide.program.functions import dtype_of

UPSTREAM = Path(__file__).parents[3] / "shared/upstream/triton-shared"
SIZE = 1 << 18
LEAST = {"make_tensor_ptr_ordering_error": 128}
"""The smallest integer argument. With a smaller stride, this case's rows would overwrite each other in no set order."""
UNSPECIFIED = {"use_mid_chain": 2}
"""This argument is not compared, since one store writes different values to the same address in it."""
NO_KERNELS = ("call_empty_args", "wraparound_stacked_load", "unsupported_extern_elementwise")
"""The first two return values, which no launch can, and the last calls a function that does not exist."""


def cases():
    for path in sorted(UPSTREAM.glob("*/*.mlir")):
        for number, piece in enumerate(path.read_text().split("// -----")):
            if "tt.func" in piece and path.stem not in NO_KERNELS:
                yield pytest.param(piece, path.stem, id=f"{path.stem}-{number}")


def arguments(function, least):
    """Returns small whole numbers, so that sums are exact in any order."""
    numbers, found = np.random.default_rng(0), []
    for n, type in enumerate(control.signature(function)[0]):
        if tt.is_pointer(type):
            found.append(numbers.integers(0, 3, SIZE).astype(dtype_of(function, tt.pointee(type))))
        else:
            found.append(0.5 if types.is_float(type) else True if types.is_bool(type) else least + n % 5)
    return found


@pytest.mark.parametrize(("source", "case"), list(cases()))
def test_case_computes_the_same_after_the_pass(source, case):
    least = LEAST.get(case, 3)
    functions = control.public_functions(opt.parse(source))
    before, lowered = lowtide.compile(source), lowtide.compile(after("triton-to-linalg-experimental", source))
    for name, function in functions.items():
        want, got = arguments(function, least), arguments(function, least)
        before[name][1](*want)  # With arbitrary strides, several programs would race.
        lowered[name](*got, 1, 1, 1, 0, 0, 0)
        for n, (x, y) in enumerate(zip(got, want)):
            if n != UNSPECIFIED.get(case):
                np.testing.assert_allclose(np.asarray(x, float), np.asarray(y, float), rtol=1e-5, atol=1e-6)
