"""For tests of `torch.compile`."""

import sys

import torch

import lowtide.frontends.pytorch  # noqa: F401

backend = sys.modules["lowtide.frontends.pytorch.backend"]


def compiled(model, dynamic=None, **options):
    return torch.compile(model, backend="lowtide", dynamic=dynamic, options={"strict": True, **options})


def assert_close(got, want, tolerance=2e-5):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True)


def asserting(x):
    """It stands here because pytest rewrites the assertions of a test's own module."""
    assert (x > 0).all(), "a negative element"
    return x + 1
