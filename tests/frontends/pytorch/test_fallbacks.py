"""The ops that PyTorch runs between compiled parts, the options, and the cache."""

import subprocess
import sys
import warnings

import pytest
import torch
import triton
import triton.language as tl
from torch import distributed, nn
from torch.distributed import _functional_collectives as collectives
from torch_tools import assert_close, compiled

from lowtide.frontends.pytorch.plan import Part

_counted = []


@torch.library.custom_op("lowtide_tests::noise", mutates_args=())
def noise(length: int) -> torch.Tensor:
    return torch.rand(length)


@torch.library.custom_op("lowtide_tests::count", mutates_args=("x",))
def count(x: torch.Tensor) -> None:
    _counted.append(x.add_(1).sum().item())


@torch.library.custom_op("lowtide_tests::misdescribed", mutates_args=())
def misdescribed(x: torch.Tensor, rows: int) -> torch.Tensor:
    return x[:rows].t().contiguous().t()


noise.register_fake(lambda length: torch.empty(length))
misdescribed.register_fake(lambda x, rows: x.new_empty(x.shape))


def parts(plan):
    return sum(isinstance(step, Part) for step in plan)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x + 1).real * 2


def test_one_warning_names_each_op_and_its_line(plans):
    model, x = nn.Sequential(nn.Tanh(), Spectrum(), Spectrum()), torch.randn(8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_close(compiled(model, strict=False)(x), model(x))
    (message,) = (str(each.message) for each in caught if "Lowtide" in str(each.message))
    line = Spectrum.forward.__code__.co_firstlineno + 1
    assert message.splitlines()[1:] == [
        f"  {__file__}:{line}:1: aten._fft_r2c.default in 2 (Spectrum), because Lowtide has no lowering for it"
    ]
    assert [*map(parts, plans)] == [3]


def test_strict_raises_in_place_of_the_warning():
    with pytest.raises(Exception, match=r"strict is set.*\n.*test_fallbacks.py:\d+:1: aten._fft_r2c"):
        compiled(Spectrum())(torch.randn(8))


def test_random_draws_are_eagers_and_do_not_cut_the_graph(plans):
    def function(x):
        return nn.functional.dropout((x + 1).t(), 0.4).exp() + torch.randn(7, 5) * torch.randint(9, (5,))

    results = []
    for each in (compiled(function), function):
        torch.manual_seed(1)
        results.append([each(torch.ones(5, 7)) for _ in range(2)])
    assert_close(*results)
    assert [*map(parts, plans)] == [1]


def test_a_custom_op_with_no_tensor_argument_runs_on_every_call():
    function = compiled(lambda x: x + noise(2))
    assert not torch.equal(function(torch.zeros(2)), function(torch.zeros(2)))


def test_a_custom_op_that_changes_its_argument():
    def function(x):
        count(x.mul_(2))
        return x * 10

    x = torch.ones(3)
    assert (compiled(function)(x).tolist(), x.tolist(), _counted) == ([30] * 3, [3] * 3, [9])


def test_a_custom_op_whose_fake_is_wrong():
    function, x = compiled(lambda x, rows: misdescribed(x, rows) + 1), torch.randn(4, 6)
    assert_close(function(x, 4), x + 1)
    with pytest.raises(Exception, match=r"misdescribed.default gave a 2x6 array .* traced it gave a 4x6"):
        function(x, 2)


@triton.jit
def double(X, Y, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), 2 * tl.load(X + tl.arange(0, N)))


def test_a_users_triton_kernel():
    def function(x):
        double[(1,)](x + 1, y := torch.empty_like(x), N=16)
        return y.sin()

    assert_close(compiled(function)(x := torch.randn(16)), (2 * (x + 1)).sin())


def test_a_collective(tmp_path):
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        function = compiled(lambda x: collectives.all_reduce(x + 1, "sum", distributed.group.WORLD) * 2)
        assert function(torch.ones(3)).tolist() == [4] * 3
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize("mode", torch._inductor.list_mode_options())
def test_every_mode_of_inductor_is_accepted(mode):
    assert torch.compile(lambda x: x + 1, backend="lowtide", mode=mode)(torch.ones(1)) == 2


def test_an_unknown_option_or_mode():
    with pytest.raises(Exception, match="has no option freeze; it has freezing and strict"):
        compiled(torch.sin, freeze=True)(torch.zeros(1))
    with pytest.raises(Exception, match="has no mode fast"):
        torch.compile(torch.sin, backend="lowtide", mode="fast")(torch.zeros(1))


def test_graphs_that_differ_only_in_a_number_are_cached_apart():
    for number in (0.0, -0.0, 1, 1.0, True):
        torch.compiler.reset()
        function = lambda x, number=number: torch.full_like(x, 1).copysign(x * number) * (x + number)  # noqa: E731
        assert_close(compiled(function)(x := torch.tensor([1, 2])), function(x), 0)


_SCRIPT = """import sys, torch
class Head(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu().cumsum(0).det()
model = torch.compile(torch.nn.Sequential(torch.nn.Tanh(), Head(9, 5)).requires_grad_(False), backend="lowtide")
model(torch.ones(5, 9)), model(torch.ones(5, 9))
print("lowered" if {"xdsl", "ml_dtypes"} & {*sys.modules} else "loaded")
"""


def test_a_restart_skips_lowering_and_explain_speaks_of_modules(tmp_path, fresh_caches):
    def run(*command):
        return subprocess.run([*command, script], capture_output=True, text=True, check=True, cwd=tmp_path).stdout

    (script := tmp_path / "model.py").write_text(_SCRIPT)
    assert [run(sys.executable).strip() for _ in range(2)] == ["lowered", "loaded"]
    said = run(f"{sys.prefix}/bin/lowtide", "explain")
    assert (
        f"{script}:4:1: PyTorch runs aten._linalg_det.default in 1 (Head), because Lowtide has no lowering for it"
        in said
    )
    assert f"{script}:4:1: in 1 (Head), this takes" in said
    assert "calls: 2, of" in said
