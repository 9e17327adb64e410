"""For tests of `torch.compile`. A module that imports `fresh` gets it in every test."""

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(model, **options):
    return torch.compile(model, backend="lowtide", options=options)
