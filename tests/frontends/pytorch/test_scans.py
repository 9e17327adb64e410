"""Scans along a row, at lengths on either side of a vector's."""

import math

import torch
from torch_tools import assert_close, compiled


def test_scans_along_rows(path):
    def scans(x, n):
        x.cumsum_(1)
        return x * 2, n.cumsum(1), (n > 1).cumsum(1), n.cumprod(1), x.cumprod(1), x.cummax(1), x[0].bfloat16().cumsum(0)

    function = compiled(scans, dynamic=True)
    for length in 300, 2, 16, 33:
        x, n = torch.randn(5, length), torch.randint(1, 4, (5, length))
        x[1, length // 2], x[2, 1], x[3, 0], x[3, -1] = math.nan, math.inf, math.inf, -math.inf
        assert_close(function(x.clone(), n), scans(x, n))


def test_a_product_stays_zero_before_terms_that_would_overflow():
    x = torch.full((64,), 1e38).index_fill(0, torch.tensor(0), 0)
    assert not compiled(torch.cumprod)(x, 0).any()


def test_a_running_sum_of_f64_is_exactly_eagers():
    x = torch.rand(4, 500, dtype=torch.float64) * (torch.arange(500) % 2)
    x[0, :4] = torch.tensor([-1e308, 0, 1e308, 1e308], dtype=torch.float64)
    assert torch.equal(compiled(torch.cumsum)(x, 1), x.cumsum(1))
