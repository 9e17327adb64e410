"""Attention and its gradients against eager, at sizes that have whole tiles and ragged ones."""

import math

import pytest
import torch
from torch.nn import functional
from torch_tools import compiled

import lowtide
from lowtide.frontends.tensor.to_loops import attention

pytestmark = pytest.mark.filterwarnings("error:Lowtide leaves")


@pytest.fixture
def tiled(monkeypatch, fresh_caches):
    """The description of each attention that the test compiles into a tiled dispatch."""
    found = []
    for name in ("write_forward", "write_backward"):
        write = getattr(attention, name)
        monkeypatch.setattr(attention, name, lambda b, a, target, write=write: found.append(a) or write(b, a, target))
    return found


def assert_close(got, want, tolerance=2e-5):
    """Strides are not compared, since tracing gives others than eager does to an axis of size 1."""
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)


def operands(rows, keys, depth=16, heads=4, shared=2, dtype=torch.float32):
    """The queries and values lie token by token, and the keys head by head."""
    q, v = (torch.randn(2, *shape, depth).to(dtype).transpose(1, 2) for shape in ((rows, heads), (keys, shared)))
    return q, torch.randn(2, shared, keys, depth).to(dtype), v


def attend(q, k, v, mask=None, **options):
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def with_gradients(function, inputs, *rest, **options):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs, *rest, **options)
    slope = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result.dtype)
    return result, *torch.autograd.grad(result, inputs, slope)


def banded(rows, keys):
    """Some tiles are wholly kept, some wholly ruled out, and the first rows see no key."""
    return torch.ones(rows, keys).tril(keys - rows - 3).triu(-130).bool() & (torch.arange(rows) > 1)[:, None]


MASKS = {
    "none": lambda *_: None,
    "bools": banded,
    "padding": lambda _, keys: (torch.arange(keys) < torch.tensor([[keys - 5], [3]]))[:, None, None],
    "bias": lambda rows, keys: torch.randn(1, 4, rows, keys),
    "finite": lambda rows, keys: torch.where(banded(rows, keys), 0, torch.finfo(torch.float32).min),
}


@pytest.mark.parametrize(("mask", "is_causal"), [("bools", False), ("none", True)])
def test_on_every_path(path, tiled, mask, is_causal):
    arguments = operands(101, 150), MASKS[mask](101, 150)
    got, want = (with_gradients(each, *arguments, is_causal=is_causal) for each in (compiled(attend), attend))
    assert_close(got, want)
    assert len(tiled) == (0 if path == "general" else 2)


@pytest.mark.parametrize(
    ("rows", "keys", "depth", "mask", "dtype"),
    [
        (64, 128, 64, "none", torch.float32),
        (37, 131, 20, "padding", torch.float32),
        (9, 70, 7, "bias", torch.float64),
        (40, 70, 8, "finite", torch.float32),
        (45, 133, 32, "bias", torch.bfloat16),
        (1, 261, 64, "padding", torch.bfloat16),
        (1, 1100, 12, "padding", torch.float32),
        (2, 1, 1, "none", torch.float16),
    ],
)
def test_sizes_masks_and_types(rows, keys, depth, mask, dtype):
    mask = MASKS[mask](rows, keys)
    arguments = (
        operands(rows, keys, depth, dtype=dtype),
        mask.to(dtype) if mask is not None and mask.itemsize > 1 else mask,
    )
    got, want = (with_gradients(each, *arguments, scale=0.2) for each in (compiled(attend), attend))
    assert_close(got, want, max(2e-5, 4 * torch.finfo(dtype).eps))


@pytest.mark.parametrize("is_causal", [False, True])
def test_one_dispatch_serves_prefill_and_decoding(tiled, is_causal):
    function = compiled(attend, dynamic=True)
    for rows, keys in (70, 200), (2, 300), (3, 1700), (5, 2), (17, 64):
        inputs, mask = operands(rows, keys, heads=6, shared=3), None if is_causal else banded(rows, keys)
        for x in inputs:
            torch._dynamo.mark_static(x, 3)
        assert_close(*(each(*inputs, mask, is_causal=is_causal) for each in (function, attend)))
    assert len(tiled) == 1


def test_heads_of_a_dynamic_size_take_the_general_path(tiled):
    inputs = operands(5, 7)
    assert_close(*(with_gradients(each, inputs) for each in (compiled(attend, dynamic=True), attend)))
    assert not tiled


def test_views_of_one_projection_are_read_in_place_and_repeated_keys_are_shared(tiled):
    def function(x):
        q, k, v = x.unflatten(2, (10, 8)).transpose(1, 2).split([6, 2, 2], 1)
        return attend(q, *(y[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for y in (k, v)))

    x = torch.randn(1, 20, 80)
    assert_close(compiled(function)(x), function(x))
    assert [(a.heads, a.group, a.operands["key"].pitch) for a in tiled] == [(2, 3, 80)]


def test_repeated_keys_get_a_gradient_for_each_repeat():
    def function(q, k, v):
        return attend(q, k.repeat_interleave(2, 1), v.mT.contiguous().mT.repeat(1, 2, 1, 1))

    inputs = operands(20, 30)
    assert_close(*(with_gradients(each, inputs) for each in (compiled(function), function)))


@torch.no_grad()
def test_the_fused_encoder_layer_is_tiled(tiled):
    layer, x = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval(), torch.randn(2, 20, 16)
    assert_close(compiled(layer)(x), layer(x))
    assert len(tiled) == 1


@pytest.mark.parametrize("rows", [1, 40])
def test_a_nan_reaches_a_row_even_from_a_tile_that_the_mask_rules_out(rows):
    (q, k, v), mask = operands(rows, 300), (torch.arange(300) < 100)[None]
    q[0, 0, 0, 3], k[1, 0, 270, 0], v[1, 1, 290, 2] = math.nan, math.nan, math.inf
    got, want = (with_gradients(each, (q, k, v), mask) for each in (compiled(attend), attend))
    assert_close(got, want)
    assert got[0][1, :2].isnan().all() and got[0][1, 2:, :, 2].isnan().all() and got[0][0, 1:].isfinite().all()


def test_tiles_after_the_diagonal_are_not_read():
    q, k, v = operands(40, 300)
    want = attend(q, k, v, is_causal=True)
    k[:, :, 128:] = v[:, :, 128:] = math.nan
    assert_close(compiled(attend)(q, k, v, is_causal=True), want)


UNUSUAL = {
    "no heads": [(9, 8), (70, 8), (70, 8), (1, 70)],
    "no batch": [(3, 9, 8), (3, 70, 8), (70, 8), (3, 1, 70)],
    "two batches": [(2, 3, 2, 9, 8), (2, 1, 2, 70, 8), (1, 3, 1, 70, 8), (3, 1, 9, 70)],
    "one head of keys": [(2, 3, 9, 8), (1, 1, 70, 8), (2, 1, 70, 8)],
    "one head of queries": [(2, 1, 9, 8), (2, 3, 70, 8), (2, 3, 70, 8)],
    "narrow values": [(2, 3, 9, 12), (2, 3, 70, 12), (2, 3, 70, 8)],
    "wide values": [(2, 3, 9, 8), (2, 3, 70, 8), (2, 3, 70, 12)],
    "a mask of three axes": [(2, 3, 9, 8), (2, 3, 70, 8), (2, 3, 70, 8), (3, 9, 70)],
    "unequal groups": [(1, 6, 9, 8), (1, 2, 70, 8), (1, 3, 70, 8)],
    "transposed": [(2, 3, 9, 8)] * 3,
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_arguments_for_which_eager_stores_the_scores_are_tiled(name, tiled):
    q, k, v, *mask = (torch.randn(shape) for shape in UNUSUAL[name])
    k, mask = k.mT.contiguous().mT if name == "transposed" else k, [each > -1 for each in mask]

    def function(*arguments):
        return functional.scaled_dot_product_attention(*arguments, is_causal=not mask, enable_gqa="groups" in name)

    got, want = (with_gradients(each, (q, k, v), *mask) for each in (compiled(function), function))
    assert_close(got, want)
    assert got[0].stride() == want[0].stride()
    assert len(tiled) == 2


def test_an_exported_attention_without_a_batch_is_tiled(tiled, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return functional.scaled_dot_product_attention(x, x, x[..., :5], is_causal=True)

    axes = ({0: torch.export.Dim("heads"), 1: torch.export.Dim("tokens")},)
    lowtide.export(Model().eval(), (torch.randn(3, 4, 8),), tmp_path / "model.so", dynamic_shapes=axes)
    for x in (torch.randn(2, 70, 8), torch.randn(1, 1, 8)):
        assert_close(torch.as_tensor(lowtide.load(tmp_path / "model.so").forward(x.numpy())), Model()(x))
    assert len(tiled) == 1


@pytest.mark.parametrize("padding", [0, 3])
def test_a_bias_whose_heads_are_last_in_memory(tiled, padding):
    def function(q, k, v, table):
        return attend(q, k, v, functional.pad(table.permute(2, 0, 1), (0, padding)))

    q, k, v = operands(40, 70)
    table = torch.randn(40, 70 - padding, q.shape[1])
    assert_close(compiled(function)(q, k, v, table), function(q, k, v, table))
    assert len(tiled) == 1


def test_a_bias_that_is_gathered_by_relative_position(tiled):
    def function(q, k, v, table, places):
        return attend(q, k, v, table[places].permute(2, 0, 1))

    q, k, v = operands(49, 49)
    table, places = torch.randn(169, q.shape[1]), torch.randint(169, (49, 49))
    assert_close(compiled(function)(q, k, v, table, places), function(q, k, v, table, places))
    assert len(tiled) == 1
