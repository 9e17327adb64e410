"""Models that torchao has quantized, and PyTorch's own products of packed weights."""

import copy
from random import Random

import pytest
import torch
from torch import nn
from torch_tools import compiled
from torchao import quantization as ao
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

import lowtide
from lowtide.frontends.pytorch.running.weights import _shared
from lowtide.frontends.tensor.to_loops import dispatch_to_loops
from lowtide.runtime import host

GROUPS, ASYMMETRIC = ao.PerGroup(32), ao.MappingType.ASYMMETRIC
CONFIGS = {
    "int8 weights": (8, ao.Int8WeightOnlyConfig(set_inductor_config=False)),
    "int8 in groups": (8, ao.IntxWeightOnlyConfig(torch.int8, GROUPS, ASYMMETRIC)),
    "int4 in groups": (4, ao.IntxWeightOnlyConfig(torch.int4, GROUPS)),
    "packed int4": (4, PrototypeInt4WeightOnlyConfig(32, set_inductor_config=False)),
    "int8 by int8": (8, ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False)),
    "int8 by int8 in groups": (8, ao.Int8DynamicActivationIntxWeightConfig(torch.int8, GROUPS)),
    "int8 by int4": (4, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS)),
    "int8 by int4 with zero points": (4, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS, ASYMMETRIC)),
    "int8 by int4 by channel": (4, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerAxis(0))),
}


@pytest.fixture(autouse=True)
def exact_eager():
    """Without VNNI, oneDNN's products of bytes saturate."""
    with torch.no_grad(), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        yield


@pytest.fixture
def written(monkeypatch, fresh_caches):
    """The products of each dispatch."""
    found, write = [], dispatch_to_loops.write_on_threads
    monkeypatch.setattr(dispatch_to_loops, "write_on_threads", lambda *xs: found.append(xs[1]) or write(*xs))
    return found


def quantized(name, model=None, dtype=torch.float32):
    model = (model or nn.Sequential(nn.Linear(192, 176))).to(dtype).eval()
    ao.quantize_(model, CONFIGS[name][1])
    return model


def assert_near(got, want, tolerance=5e-6):
    assert got.shape == want.shape
    assert ((got.float() - want.float()).norm(dim=-1) <= tolerance * want.float().norm(dim=-1)).all()


class TwoSizes(nn.Module):
    """One row streams the weights, and more rows share them."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return torch.cat([self.model(x[:1]), self.model(x[1:])])


@pytest.mark.parametrize("name", CONFIGS)
def test_frozen_weights_stay_narrow_and_agree_with_eager(name, path, written):
    model, x = TwoSizes(quantized(name)), torch.randn(21, 192)
    x[3, 5], x[4] = 1e3, x[4].abs()
    assert_near(compiled(model, freezing=True)(x), model(x))
    if path != "general":
        assert [8 * p.packed_line // (p.tile.width * p.instruction.members) for (p,) in written] == [
            CONFIGS[name][0]
        ] * 2
        assert [p.is_streamed for (p,) in written] == [True, False]
        if " by " in name and host.target().is_x86:
            assert all(p.instruction.member for (p,) in written)


@pytest.mark.parametrize("name", ["int4 in groups", "int8 by int4"])
def test_projections_of_one_row_share_a_dispatch(name, path, written):
    layers = quantized(name, nn.ModuleList(nn.Linear(128, width) for width in (200, 128, 128, 64)))

    def step(x):
        q, k, v = (layer(x) for layer in layers[:3])
        return torch.cat([q.sin(), k.tanh() * v, layers[3](v), k], 1)

    assert_near(compiled(step, freezing=True)(x := torch.randn(1, 128)), step(x))
    assert [*map(len, written)] == ([] if path == "general" else [3, 1])


@pytest.mark.parametrize("name", ["int4 in groups", "packed int4", "int8 by int8", "int8 by int4"])
def test_unfrozen_weights_and_dynamic_rows(name):
    model = quantized(name)
    frozen, unfrozen = compiled(model, dynamic=True, freezing=True), compiled(copy.deepcopy(model), dynamic=True)
    for x in (torch.randn(2, 192), torch.randn(300, 192)):
        assert_near(frozen(x), model(x))
        assert_near(unfrozen(x), model(x))


@pytest.mark.parametrize("name", ["int8 weights", "packed int4", "int8 by int4"])
def test_bf16_models(name):
    model, x = TwoSizes(quantized(name, dtype=torch.bfloat16)), torch.randn(9, 192).bfloat16()
    assert_near(compiled(model, freezing=True)(x), model(x), 4e-3)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
@pytest.mark.parametrize("weights", [(-128, 127), (-8, 7), (0, 15)])
def test_products_of_extreme_bytes_never_saturate(path, dtype, weights):
    limits = torch.iinfo(dtype)
    x = torch.tensor([limits.min, limits.max], dtype=dtype).repeat(4)[:, None].repeat(1, 1000)
    w = nn.Parameter(torch.tensor(weights, dtype=torch.int8).repeat(1000, 20), requires_grad=False)
    assert torch.equal(compiled(lambda x: torch._int_mm(x, w), freezing=True)(x), (x.long() @ w.long()).int())


def test_a_row_that_is_not_finite_spoils_no_other():
    model, x = quantized("int8 by int4"), torch.randn(8, 192)
    x[2, 7], x[5, 0] = torch.nan, torch.inf
    got, want = compiled(model, freezing=True)(x), model(x)
    assert torch.equal(got.isfinite(), want.isfinite())
    assert_near(got[want.isfinite().all(1)], want[want.isfinite().all(1)])


@pytest.mark.filterwarnings("error:Lowtide leaves a call")
def test_weights_that_outgrow_their_levels_still_give_the_right_result():
    w, total = nn.Parameter(torch.randint(-8, 8, (64, 32), dtype=torch.int8), requires_grad=False), torch.zeros(4, 32)
    add, x = compiled(lambda x: total.add_(x @ w.float()), freezing=True), torch.ones(4, 64)
    want = add(x).clone()
    w.fill_(100)
    assert torch.equal(add(x), want + 6400)


@pytest.mark.filterwarnings("error:Lowtide leaves a call")
def test_differently_quantized_models_of_one_shape_all_run_compiled():
    models = [nn.Sequential(nn.Linear(64, 48)) for _ in range(3)]
    for model, how in zip(models, [(torch.int4, GROUPS), (torch.int4, GROUPS, ASYMMETRIC), (torch.int8, GROUPS)]):
        ao.quantize_(model, ao.IntxWeightOnlyConfig(*how))
    x = torch.randn(5, 64)
    for model, fast in [(each, compiled(each, freezing=True)) for each in models] * 2:
        assert_near(fast(x), model(x))


@pytest.mark.filterwarnings("error:Lowtide leaves a call")
def test_compiling_for_wider_levels_repeats_no_earlier_part():
    w, calls = nn.Parameter(torch.zeros(64, 32, dtype=torch.int8), requires_grad=False), torch.zeros(4, 64)

    def step():
        return (torch.rand_like(calls.add_(1)).ceil() * calls) @ w.float()

    fast = compiled(step, freezing=True)
    for n, level in enumerate([0, -8, 15, 1], 1):
        w.fill_(level)
        assert torch.equal(fast(), torch.full((4, 32), 64.0 * n * level))


def test_a_bad_frozen_index_of_few_bits_raises_pytorchs_error():
    places = nn.Parameter(torch.tensor([1, 7], dtype=torch.int8), requires_grad=False)
    table = nn.Parameter(torch.randn(4, 3))
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(lambda x: x + table[places.long()], freezing=True)(torch.ones(3))


@pytest.mark.parametrize(("name", "is_functional"), [("int8 by int4", False), ("int8 weights", True)])
def test_a_saved_program_with_quantized_weights(name, is_functional, tmp_path):
    model, x = quantized(name), torch.randn(7, 192)
    program = torch.export.export(model, (x[:3],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.export.save(program.run_decompositions() if is_functional else program, path := tmp_path / "model.pt2")
    assert_near(torch.as_tensor(lowtide.compile(path).forward(x.numpy())), model(x))


@pytest.mark.parametrize("name", ["int8 by int8", "int8 by int4"])
def test_an_exported_library_holds_narrow_weights(name, tmp_path):
    model = quantized(name, nn.Sequential(nn.Embedding(1024, 512), nn.Linear(512, 1024)))
    ao.quantize_(model, CONFIGS["int4 in groups"][1], lambda each, _: isinstance(each, nn.Embedding))
    tokens = torch.tensor([5, 1023, 0])
    lowtide.export(model, tokens, path := tmp_path / "model.so")
    assert_near(torch.as_tensor(lowtide.load(path).forward(tokens.numpy())), model(tokens))
    assert path.stat().st_size < 1.5 * 2 * 512 * 1024


def random_product(seed):
    """Dequantizes by hand, in shapes and forms that torchao would not choose."""
    random = Random(seed)
    pick, group = random.choice, random.choice([4, 6, 16, 24, 32, 40, 64, 128])
    groups, rows, columns = pick([1, 2, 3, 7, 70]), pick([1, 2, 3, 4, 7, 50, 270]), pick([1, 5, 16, 33, 64, 100, 200])
    batch = pick([(), (), (2,)])

    def levels(*shape):
        low, high = pick([(-128, 128), (0, 256), (-8, 8), (-8, 8), (0, 16), (0, 4), (-30, 30)])
        return torch.randint(low, high, shape, dtype=torch.uint8 if high == 256 or low == 0 == seed % 2 else torch.int8)

    def dequantizer(outer, is_frozen):
        keep = (lambda x: nn.Parameter(x, requires_grad=False)) if is_frozen else (lambda x: x)
        q, shapes = keep(levels(*batch, outer, groups, group)), [(outer, groups, 1), (outer, 1, 1), (1, 1, 1), (group,)]
        zero, scale = pick([0, 8, 0.5, keep(levels(*pick(shapes)))]), pick([1, 0.3, keep(torch.rand(pick(shapes)))])
        if random.random() < 0.3:
            return lambda dtype: ((q.int() - (zero.int() if torch.is_tensor(zero) else 3)).to(dtype) * scale).flatten(
                -2
            )
        return lambda dtype: ((q.to(dtype) - zero) * scale).flatten(-2)

    x, floats = dequantizer(rows, is_frozen=False), torch.randn(*batch, rows, groups * group)
    x, w = pick([x, x, lambda dtype: floats.to(dtype)]), dequantizer(columns, is_frozen=random.random() < 0.9)
    if random.random() < 0.15:
        return lambda dtype: w(dtype) @ x(dtype).mT
    return lambda dtype: x(dtype) @ w(dtype).mT


@pytest.mark.parametrize("seed", range(8))
def test_random_products_agree_with_f64(seed):
    torch.manual_seed(seed)
    product = random_product(seed)
    got, want = compiled(product, freezing=True)(torch.float32), product(torch.float64)
    assert (got - want).norm() <= 1e-5 * want.norm() + 8 * (product(torch.float32) - want).norm()


@pytest.mark.parametrize("name", ["int8 weights", "int4 in groups"])
def test_an_empty_batch(name):
    assert compiled(quantized(name), freezing=True)(torch.randn(0, 192)).shape == (0, 176)


@pytest.mark.parametrize(("name", "depth"), [("int8 weights", 512), ("int8 by int8", 511)])
def test_decoding_and_prefill_share_one_packed_copy(name, depth):
    model, others = quantized(name, nn.Sequential(nn.Linear(depth, 512)), torch.bfloat16), dict(_shared)
    fast = compiled(model, freezing=True)
    for x in (torch.randn(1, depth).bfloat16(), torch.randn(3, depth).bfloat16()):
        assert_near(fast(x), model(x), 4e-3)
    assert 1 <= sum(each.nbytes for key, each in _shared.items() if key not in others) / (512 * depth) < 1.2
