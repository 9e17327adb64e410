"""Inputs that a graph updates in place, and frozen weights."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch_tools import assert_close, compiled

from lowtide.frontends.pytorch.plan import Part
from lowtide.frontends.pytorch.running import weights
from lowtide.frontends.tensor.to_loops.tensor_memory import DenseTensor

pytestmark = pytest.mark.filterwarnings("error:Lowtide leaves")


def by_index(cache, new, at):
    return cache.index_copy_(2, at, new).sum(2)


def by_slices(cache, new, at):
    cache[:1, :, 5:7] = new[:1]
    cache[1][:, 3] = new[1, :, 0]
    return cache.sum(2)


def before_a_draw(cache, new, at):
    cache[:, :, at] = new
    return torch.bernoulli(cache.sum(2).sigmoid()) + cache.amax(2)


def elementwise(cache, new, at):
    return cache.mul_(0.9).add_(new[:, :, :1]).sum(2)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("step", [by_index, by_slices, before_a_draw, elementwise])
def test_a_cache_is_written_in_place(step, dynamic, monkeypatch, plans, fresh_caches):
    monkeypatch.setattr(DenseTensor, "copied_to", lambda *_: pytest.fail("a whole tensor is copied"))
    outcomes, new, at = [], torch.randn(4, 3, 2, 8), torch.tensor([6, 1])
    for each in (compiled(step, dynamic), step):
        torch.manual_seed(0)
        cache = torch.randn(4, 3, 20, 8)
        outcomes.append((each(cache, new, at), cache))
    assert_close(*outcomes)
    first = next(step for step in plans[0] if isinstance(step, Part))
    assert (first.updated, len(first.results)) == (1, 1)


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def reads_the_old_value_later(x, y):
    old = x.sum(0) + x
    x.add_(y.t())
    return old * x.sum(1), x


def reads_other_places(x, y):
    x.copy_(x.t() + x.flip(0))
    y[1:] = y[:-1] * 2


def returns_the_new_value(x, y):
    x.copy_(total := x + y)
    return total


def scatters_into_itself(x, y):
    x.index_add_(0, y.argmax(1), x.clone())
    y.copy_(x[0])


@pytest.mark.parametrize(
    "function", [swap, reads_the_old_value_later, reads_other_places, returns_the_new_value, scatters_into_itself]
)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.mT])
def test_updates_that_cannot_simply_overwrite(function, view):
    ours = torch.randn(2, 70, 70)
    theirs = ours.clone()
    got, want = (
        each(*(x.clone() for x in view(both))) for each, both in ((compiled(function), ours), (function, theirs))
    )
    assert_close(got, want, 1e-4)
    pairs = [[x.clone() for x in view(ours)] for _ in range(2)]
    result, _ = compiled(function)(*pairs[0]), function(*pairs[1])
    assert_close(*pairs)
    assert function is not returns_the_new_value or result.data_ptr() != pairs[0][0].data_ptr()


def test_an_input_with_gaps_is_updated_by_pytorch_without_a_warning():
    x = torch.zeros(4, 6)
    compiled(lambda x: x.add_(1))(x[:, ::2])
    assert x[0].tolist() == [1, 0] * 3


def test_inputs_that_overlap_only_on_a_later_call():
    function = compiled(lambda x, y: x.copy_(x + y.flip(0)).sum())
    function(torch.randn(1000), torch.randn(1000))
    x = torch.arange(1000.0)
    assert (function(x, x[:]).item(), x.unique().tolist()) == (999_000, [999])


def test_a_failed_check_after_an_update_does_not_repeat_the_update():
    at = torch.tensor([3, 0])
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(lambda at, x: x[at.add_(1)])(at, torch.ones(4))
    assert at.tolist() == [4, 1]


def _fused_step(model):
    with torch.enable_grad():
        model(torch.ones(2, 32)).sum().backward()
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


@torch.no_grad()
@pytest.mark.parametrize(
    "change",
    [
        _fused_step,
        lambda model: model.bfloat16().float(),
        lambda model: nn.utils.vector_to_parameters(torch.randn(33 * 32), model.parameters()),
        lambda model: torch.utils.swap_tensors(model.weight, nn.Parameter(torch.randn(32, 32))),
    ],
)
def test_frozen_weights_follow_changes_that_pytorch_does_not_count(change):
    function, x = compiled(model := nn.Linear(32, 32), freezing=True), torch.randn(8, 32)
    function(x)
    change(model)
    assert_close(function(x), model(x))


def _model():
    return nn.Sequential(nn.Linear(40, 300), nn.BatchNorm1d(300), nn.ReLU(), nn.Linear(300, 70)).eval()


def _frozen_bytes():
    gc.collect()
    return sum(each.nbytes for each in weights._shared.values())


@torch.no_grad()
def test_all_graphs_of_a_model_share_one_packed_copy(plans):
    before, function = _frozen_bytes(), compiled(model := _model(), freezing=True)
    sizes = []
    for batch in (5, 9, 1):
        assert_close(function(x := torch.randn(batch, 40)), model(x))
        sizes.append(_frozen_bytes() - before)
    assert len(plans) == 3
    assert sizes[0] == sizes[2] < 1.3 * sum(each.nbytes for each in model.parameters())
    del model, function
    torch.compiler.reset()
    assert _frozen_bytes() <= before


@torch.no_grad()
def test_frozen_weights_follow_load_state_dict_in_every_graph():
    function, other = compiled(model := _model(), freezing=True), _model()
    other[1].running_mean.normal_()
    function(torch.randn(2, 40))
    model.load_state_dict(other.state_dict())
    for batch in (2, 3):
        assert_close(function(x := torch.randn(batch, 40)), other(x))


@torch.no_grad()
@pytest.mark.parametrize("freezing", [False, True])
def test_a_change_through_data_is_seen_by_all_graphs_or_by_none(freezing):
    model, other, x = nn.Linear(8, 40), nn.Linear(8, 40), torch.randn(9, 8)
    before = (function := compiled(model, False, freezing=freezing))(x)
    model.weight.data.mul_(2)
    model.bias.data.add_(1)
    assert_close(function(x), before if freezing else model(x))
    assert_close(compiled(other, False, freezing=freezing)(x), other(x))
    assert_close([function(x[:4]), function(x)], [model(x[:4]), model(x)])


@torch.no_grad()
def test_buffers_that_the_model_changes_are_not_frozen():
    model, x = nn.BatchNorm1d(6), torch.randn(9, 6)
    twin, function = copy.deepcopy(model), compiled(model, freezing=True)
    for _ in range(2):
        assert_close(function(x), twin(x))
    assert_close(model.running_mean, twin.running_mean)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(2))
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, x):
        self.count.add_(1)
        torch._dynamo.graph_break()
        return x * self.scale + self.count


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_buffer_that_another_graph_changes_is_not_frozen(mode):
    with mode():
        model = compiled(Counter(), freezing=True)
        assert [model(torch.ones(2))[0].item() for _ in range(3)] == [2, 3, 4]
