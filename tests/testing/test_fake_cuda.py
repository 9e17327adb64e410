"""PyTorch under the stand-in behaves as it does with a CUDA device."""

import io

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from lowtide import gpu_model
from lowtide.testing import stand_in


@pytest.fixture(autouse=True)
def _gpu():
    with stand_in(gpu_model.GpuModel()):
        yield


@pytest.mark.filterwarnings("ignore:.*Warning only once")
def test_an_override_for_cuda_gets_device_tensors_until_its_library_is_destroyed():
    def add(x, y, alpha=1):
        assert x.is_cuda
        return torch.full_like(x, 7)

    def zeros(size, *, device, **_):
        return torch.full(size, 9.0, device=device)

    x, library = torch.ones(2, device="cuda"), torch.library.Library("aten", "IMPL", "CUDA")
    library.impl("add.Tensor", add)
    library.impl(torch.ops.aten.zeros.default, zeros)
    try:
        assert (x + 1).tolist() == [7, 7] and (x.cpu() + 1).tolist() == [2, 2]
        assert (torch.tensor(1.0, dtype=torch.half) + 1.5).dtype == torch.half
        assert torch.zeros(1, device="cuda").tolist() == [9] and torch.zeros(1).tolist() == [0]
    finally:
        library._destroy()
    assert (x + 1).tolist() == [2, 2]


def test_a_custom_op_runs_the_kernel_for_its_side():
    @torch.library.custom_op("lowtide_test::side", mutates_args=(), device_types="cuda")
    def side(x: torch.Tensor) -> torch.Tensor:
        return torch.tensor(x.device.type == "cuda", device=x.device)

    x = torch.ones(1)
    assert side(x.cuda()).item() is True and side(x.cuda()).is_cuda
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        side(x)
    side.register_kernel("cpu")(lambda x: torch.tensor(5))
    assert (side(x.cuda()).item(), side(x).item()) == (True, 5)


def test_the_body_of_a_custom_op_for_every_device_is_deceived_too():
    @torch.library.custom_op("lowtide_test::scratch", mutates_args=())
    def scratch(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return torch.empty(3, device="cuda")

    assert scratch(torch.ones(1, device="cuda")).isnan().all()


def test_autocast_applies_to_device_tensors_only():
    class Cast(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

    host = torch.ones(2, 2)
    x = host.cuda()
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled() and not torch.is_autocast_enabled("cpu")
        assert (x @ x).dtype == torch.float16 and (host @ host).dtype == torch.float32
        assert (x @ x).softmax(0).dtype == Cast.apply(x.half()).dtype == torch.float32
        with torch.autocast("cuda", torch.bfloat16):
            assert (x @ x).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        assert (x @ x).dtype == torch.float32 and (host @ host).dtype == torch.bfloat16


def test_the_device_has_a_generator_of_its_own():
    torch.manual_seed(5)
    host_state, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    assert state.view(torch.int64).tolist() == [5, 0] and torch.cuda.default_generators[0].initial_seed() == 5
    first, second = (torch.randn(4, device="cuda") for _ in range(2))
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, torch.randn(4, device="cuda")) and not torch.equal(first, second)
    assert torch.equal(host_state, torch.get_rng_state())
    own = torch.Generator("cuda").manual_seed(5)
    assert own.device.type == "cuda" and torch.equal(first, torch.randn(4, device="cuda", generator=own))


def test_a_checkpoint_replays_the_random_numbers_of_the_device():
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(torch.nn.functional.dropout, x, use_reentrant=True)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_pinned_memory_is_a_copy_on_the_host():
    host = torch.ones(2)
    pinned = host.pin_memory()
    assert pinned.is_pinned() and not pinned.is_cuda and not host.is_pinned()
    assert torch.empty(2, pin_memory=True).is_pinned() and not pinned.cuda(non_blocking=True).is_pinned()


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.nn.Linear(2, 2).weight.is_cuda and not torch.ones(1, device="cpu").is_cuda
        assert torch.get_default_device() == torch.device("cuda:0")
    assert not torch.ones(1).is_cuda


def test_every_way_of_changing_sides_copies():
    host, device = torch.ones(2), torch.zeros(1, device=0)
    for moved in (host.to(device), host.type_as(device), host.to(0), torch.as_tensor(host, device="cuda")):
        assert moved.is_cuda and not moved.is_cpu and moved.data_ptr() != host.data_ptr()
    assert not host.is_cuda and device.cuda() is device and not torch.nn.Linear(1, 1).cuda().to("cpu").bias.is_cuda


def test_what_pytorch_makes_beside_a_device_tensor_is_on_the_device():
    assert torch.distributions.Uniform(torch.zeros(2, device="cuda"), 1.0).high.is_cuda


def test_a_compiled_function_sees_the_device():
    assert torch.compile(lambda x: x + torch.ones(1, device="cuda"), fullgraph=True)(torch.ones(1).cuda()).is_cuda


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e4m3fnuz])
def test_new_floats_are_nan(dtype):
    x = torch.empty(4, dtype=dtype, device="cuda")
    made = [x, torch.empty_like(x), x.new_empty(4), torch.empty_strided((2,), (3,), dtype=dtype, device="cuda")]
    assert all(each.float().isnan().all() for each in made)


def test_new_integers_are_large_unless_the_check_is_off():
    assert torch.empty(1, dtype=torch.int32, device="cuda").item() == 0x5A5A5A5A
    with gpu_model.standing_in_for(gpu_model.active.without(["uninitialized"])):
        assert not torch.empty(1 << 24, device="cuda")[-1].isnan()


def test_layer_norm_sums_the_gradient_of_its_bias_in_float32():
    x, bias = torch.randn(4096, 8).half().cuda(), torch.zeros(8).half().cuda().requires_grad_()
    y = torch.nn.functional.layer_norm(x, (8,), torch.ones_like(bias), bias)
    y.backward(torch.full_like(y, 0.25))
    assert y.dtype == torch.float16 and (bias.grad == 1024).all()


def test_a_product_may_have_a_wider_result():
    x = torch.full((1, 2), 300.0, dtype=torch.float16, device="cuda")
    assert torch.mm(x, x.T, out_dtype=torch.float32).item() == 180_000


@pytest.mark.parametrize("is_zipped", [True, False])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("location", [None, "cpu", "cuda", torch.device("cuda", 0)])
def test_a_loaded_tensor_is_on_its_side_or_where_it_is_mapped(is_zipped, device, location):
    torch.save(torch.arange(3, device=device), file := io.BytesIO(), _use_new_zipfile_serialization=is_zipped)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
    assert loaded.tolist() == [0, 1, 2] and loaded.device.type == torch.device(location or device).type


@pytest.mark.parametrize("base", [torch.Tensor, torch.nn.Parameter])
def test_a_subclass_has_a_side_and_is_poisoned(base):
    x = torch.zeros(2, device="cuda").as_subclass(type("Weight", (base,), {}))
    assert x.is_cuda and (x * 2).is_cuda and not x.cpu().is_cuda
    assert torch.empty_like(x).isnan().all()


def test_streams_events_ranges_and_statistics_have_nothing_to_wait_for_or_count():
    with torch.cuda.nvtx.range("step"), torch.cuda.Stream() as stream:
        (event := stream.record_event(torch.cuda.Event(blocking=True))).wait()
    assert event.query() and stream.query()
    assert torch.cuda.current_stream() == torch.cuda.default_stream() != stream
    torch.cuda.reset_max_memory_allocated()
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 0


def test_a_lazy_module_makes_its_parameters_where_it_was_moved():
    (layer := torch.nn.LazyLinear(3).cuda())(torch.ones(2, 4, device="cuda"))
    assert layer.weight.is_cuda and layer.weight.shape == (3, 4)
