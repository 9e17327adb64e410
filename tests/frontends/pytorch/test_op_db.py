"""A slice of `op_db.py`: for each row of the table a case that reaches it, and a seeded sample of the rest."""

import importlib
import random

import pytest
from op_db import DTYPES, OPS, cases, check, rows, witnesses

WITNESSES = witnesses()


def test_every_row_has_a_witness():
    """If this fails, run `op_db.py --witness` with the name of an op that reaches the new row."""
    assert set().union(*WITNESSES.values()) == rows()


@pytest.mark.parametrize("case", WITNESSES, ids=str)
def test_a_witness_agrees_with_eager(case):
    outcome = check(case)
    assert (outcome.fault, WITNESSES[case] - outcome.rows) == ("", set())


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(OPS), 20))
def test_a_sample_agrees_with_eager(name):
    faults = {case: each.fault for case in cases(name, DTYPES, limit=1) if not (each := check(case)).is_upstream}
    assert not any(faults.values()), faults


def test_the_private_names_of_pytorch_exist():
    private = importlib.import_module("lowtide.frontends.pytorch.private")
    assert [name for name in private.__all__ if not callable(getattr(private, name))] == [
        "SERIALIZED_TYPE_TO_PYTHON_TYPE"
    ]
    assert private.SERIALIZED_TYPE_TO_PYTHON_TYPE["builtins.dict"] is dict
