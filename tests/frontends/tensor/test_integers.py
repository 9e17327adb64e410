"""Intervals and narrowed formulas agree with NumPy's integers, on seeded random expressions."""

from random import Random

import numpy as np
import pytest

from lowtide.dialects import types
from lowtide.frontends.tensor.formulas.integers import interval_of, resized
from lowtide.frontends.tensor.formulas.nodes import apply, constant, variable

WIDTHS = (8, 16, 32)
BYTES = variable(types.i8), variable(types.i8)
VALUES = dict(zip(BYTES, np.indices((256, 256)).astype(np.int8)))
BINARY = {"addi": np.add, "subi": np.subtract, "muli": np.multiply, "andi": np.bitwise_and, "xori": np.bitwise_xor}
BINARY |= {"minsi": np.minimum, "maxsi": np.maximum, "shrsi": np.right_shift}
BINARY |= {"shrui": lambda x, y: unsigned(x) >> unsigned(y)}


def unsigned(x):
    return x.view(f"u{x.itemsize}")


def evaluate(x):
    dtype, name = f"int{types.bits(x.type)}", x.kind.removeprefix("arith.")
    if not x.operands:
        return np.full((1, 1), x.data, dtype) if name == "constant" else VALUES[x]
    operands = map(evaluate, x.operands)
    return (BINARY.get(name) or {"extui": unsigned}.get(name, np.array))(*operands).astype(dtype)


def expression(random, bits, depth):
    type = types.integer(bits)
    if depth == 0 and bits == 8 and random.random() < 0.7:
        return random.choice(BYTES)
    if depth <= 0 and (bits == 8 or random.random() < 0.3):
        return constant(random.choice([-128, -8, -1, 0, 7, 15, 100]), type)
    if depth <= 0 or random.random() < 0.3:
        other = 8 if depth <= 0 else random.choice([each for each in WIDTHS if each != bits])
        name = "trunci" if other > bits else random.choice(["extsi", "extui"])
        return apply(f"arith.{name}", type, expression(random, other, max(depth - 1, 0)))
    name, x = random.choice([*BINARY]), expression(random, bits, depth - 1)
    y = constant(random.randrange(8), type) if name.startswith("shr") else expression(random, bits, depth - 1)
    return apply(f"arith.{name}", type, x, y)


@pytest.mark.parametrize("seed", range(4))
def test_every_value_is_in_its_interval_and_survives_resizing(seed):
    random = Random(seed)
    for _ in range(150):
        values = evaluate(x := expression(random, random.choice(WIDTHS), random.randint(1, 4)))
        low, high = interval_of(x)
        assert low <= values.min() <= values.max() <= high, x
        for bits in WIDTHS:
            assert (evaluate(resized(x, types.integer(bits))) == values.astype(f"int{bits}")).all(), x
