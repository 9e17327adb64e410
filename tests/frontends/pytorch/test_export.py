"""`lowtide.export`, and `.pt2` files. What any library does is in tests/frontends/tensor/test_libraries.py."""

import ctypes
import pickle
import re
import subprocess
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch.utils import _pytree as pytree

import lowtide
from lowtide.cli.main import main

pytestmark = pytest.mark.usefixtures("in_empty_folder")


class Calls(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def exported(model, examples, dynamic_shapes=None):
    model = model if isinstance(model, nn.Module | dict) else Calls(model)
    lowtide.export(model, examples, "model.so", dynamic_shapes=dynamic_shapes)
    return lowtide.load("model.so")


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=2e-5, atol=2e-5)


def refuses(function, arguments, message):
    with pytest.raises(lowtide.Error, match=re.escape(message)):
        function(*arguments)


def test_dynamic_sizes_are_computed_and_checked(path):
    def model(x, y):
        joined = torch.cat([x.flatten(1), y[:, 1:]], 1) * x.shape[1] ** -0.5
        return joined[:, ::3].softmax(1), joined.shape[1] // 2

    batch, length = Dim("batch"), Dim("length", min=3, max=40)
    axes = {0: batch, 1: length}, {0: batch, 1: 2 * length + 1}
    forward = exported(model, (torch.ones(2, 4, 3), torch.ones(2, 9)), axes).forward
    for rows, n in (1, 3), (5, 40), (2, 17):
        x, y = torch.randn(rows, n, 3), torch.randn(rows, 2 * n + 1)
        assert_close(forward(x, y=y), model(x, y))
    refuses(forward, (torch.ones(2, 41, 3), torch.ones(2, 83)), "in forward: x.shape[1] must be from 3 to 40")
    refuses(forward, (torch.ones(0, 4, 3), torch.ones(0, 9)), "x.shape[0] must be at least 1")
    refuses(forward, (torch.ones(2, 4, 3), torch.ones(3, 9)), "y.shape[0] must equal x.shape[0]")
    refuses(forward, (torch.ones(2, 4, 3), torch.ones(2, 8)), "y.shape[1] must equal 1 + 2 * x.shape[1]")
    refuses(forward, (torch.ones(2, 4, 2), y), "x must be a ?x?x3 array of float32; it is a 2x4x2 array of float32")
    refuses(forward, (x,), "forward takes (x, y), but is given 1 by position")


def test_a_size_that_is_only_given_as_a_multiple():
    forward = exported(lambda x: x.view(-1, 4).sum(1), (torch.ones(12),), ({0: 4 * Dim("n")},)).forward
    assert forward(torch.ones(20)).tolist() == [4] * 5
    refuses(forward, (torch.ones(18),), "x.shape[0] must be a multiple of 4")


def test_a_branch_on_a_size_is_checked():
    def model(batch):
        return batch["x"] + 1 if batch["x"].shape[0] % 3 == 0 else batch["x"] - 1

    forward = exported(model, ({"x": torch.ones(6)},), ({"x": {0: Dim.DYNAMIC}},)).forward
    assert forward(batch_x=torch.ones(9)).tolist() == [2] * 9
    refuses(forward, (torch.ones(7),), "the model was traced for batch_x.shape[0] % 3 == 0")


@pytest.mark.parametrize("model", [lambda x: x[:, :2] + 1, lambda x: x[:, 1] + 1, nn.ReflectionPad1d(1)])
def test_a_size_may_be_one_only_where_the_graph_allows(model):
    forward = exported(model, (torch.ones(3, 4),), ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)).forward
    assert_close(forward(x := torch.randn(1, 5)), model(x))
    refuses(forward, (torch.ones(3, 1),), ".shape[1] must be at least 2")


def test_a_minimum_of_two_that_the_user_states_is_kept():
    forward = exported(lambda x: x + 1, (torch.ones(3),), ({0: Dim("n", min=2)},)).forward
    refuses(forward, (torch.ones(1),), "must be at least 2")


def test_an_integer_argument():
    forward = exported(lambda x, n: x + n, (torch.ones(3), 5), (None, Dim.DYNAMIC)).forward
    assert [forward(torch.ones(3), n)[0].item() for n in (0, 1, 70)] == [1, 2, 71]


def test_arguments_and_results_keep_their_names():
    Pair = namedtuple("Pair", "low high")

    def model(default, pixels, scale=2):
        return {"sum": default + pixels * scale, "nothing": None, "range": Pair(pixels.min(), pixels), "in": default}

    x, pixels = torch.randn(1, 3, 1), torch.arange(250, 253, dtype=torch.uint8).view(3, 1)
    forward = exported(model, {"default": x, "pixels": pixels, "scale": 1}).forward
    assert (forward.input_names, forward.output_names) == (
        ("default", "pixels"),
        ("sum", "range_low", "range_high", "in"),
    )
    assert_close(forward(x, pixels), (x + pixels, pixels.min(), pixels, x))
    assert (
        "const float *default_ " in Path("model.h").read_text() and "uint8_t *range_high" in Path("model.h").read_text()
    )
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", "-xc", "-include", "model.h", "/dev/null"], check=True)


def test_any_names_give_a_header_that_compiles():
    def model(int64_t, NULL, not_eq):
        return {"": int64_t + 1, "INT8_MAX": NULL + 2, "rows": not_eq + 3}

    functions, examples = dict.fromkeys(["run", "run_rows"], Calls(model)), (torch.ones(2),) * 3
    library = exported(functions, dict.fromkeys(functions, examples), {"run": (None, None, {0: Dim("n")})})
    assert_close(library.run(*examples), tuple(model(*examples).values()))
    for language in "c", "c++":
        check = ["cc", "-fsyntax-only", "-Wall", "-Werror", f"-x{language}", "-include", "stdio.h"]
        subprocess.run([*check, "-include", "model.h", "/dev/null"], check=True)


def test_a_status_that_the_library_never_gives_is_not_called_success():
    exported(lambda x: -x, (torch.ones(2),))
    explain = ctypes.CDLL(str(Path("model.so").absolute())).model_error
    explain.restype = ctypes.c_char_p
    assert (explain(0), explain(999)) == (b"no error", b"this library gives no such status")


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(256, 256)
        self.register_buffer("rows", torch.zeros(1, 4096, 256))
        self.register_buffer("count", torch.tensor(3))

    def write(self, x):
        before = self.count.clone()
        self.rows.index_copy_(1, self.count + torch.arange(x.shape[0]), self.linear(x)[None])
        self.count += x.shape[0]
        return before

    def read(self, x):
        return self.rows[0, :16] @ self.linear(x)


@torch.no_grad()
def test_functions_share_weights_and_each_context_has_its_state(path):
    model, x = Memory(), torch.randn(5, 256)
    functions, examples = {"write": model.write, "read": model.read}, {"write": (x,), "read": (x[0],)}
    library = exported(functions, examples, {"write": ({0: Dim("n", max=100)},)})
    assert model.count == 3 and not model.rows.any()
    assert path == "general" or Path("model.so").stat().st_size < 2 * 256 * 256 * 4 + (1 << 17)

    def work(context):
        counts = [context.write(x[: n % 5 + 1]).item() for n in range(200)]
        return counts, context.read(x[0])

    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(work, [library, *(library.context() for _ in range(3))])]
    assert_close(found, [work(model)] * 4)
    with pytest.raises(lowtide.Error, match=r"test_export.py:\d+:1: in write: .*(bounds|range)"):
        for _ in range(40):
            library.write(torch.ones(100, 256))


class Fibonacci(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("low", torch.zeros(40))
        self.register_buffer("high", torch.arange(40.0))

    def forward(self, x):
        old = self.low.clone()
        self.low.copy_(self.high.flip(0))
        self.high += old
        return old, old[: x.shape[0]], self.high


def test_buffers_that_feed_each_other_and_the_results(path):
    forward = exported(model := Fibonacci(), (torch.ones(3),), ({0: Dim("n", max=39)},)).forward
    for n in (1, 5, 39, 2):
        assert_close(forward(torch.ones(n)), model(torch.ones(n)))


class Assigning(Fibonacci):
    def forward(self, x):
        old = self.low
        self.low, self.high = self.high, self.high + old + x
        return old[:5], self.high


@pytest.mark.parametrize("wrap", [lambda x: x, nn.Sequential, lambda x: x.forward], ids=["root", "child", "method"])
def test_an_assignment_to_a_buffer_is_state(wrap):
    model, x = wrap(Assigning()), torch.ones(40)
    lowtide.export(model, (x,), "model.so")
    forward = lowtide.load("model.so").forward
    for _ in range(4):
        assert_close(forward(x), model(x))


class Keeping(Fibonacci):
    def __init__(self, name, update):
        super().__init__()
        self.name, self.update, self.plain, self.listed, self.calls = name, update, torch.ones(40), [torch.ones(40)], 0
        self.cache = SimpleNamespace(keys=torch.ones(40), owner=self)

    def forward(self, x):
        setattr(self, self.name, self.update(self, x))
        return x + self.low + self.plain + self.listed[0] + self.cache.keys + self.calls


@pytest.mark.parametrize(
    ("name", "update", "message"),
    [
        ("low", lambda self, x: self.low[None], "gives its buffer 0.low another shape or type"),
        ("low", lambda self, x: self.high, "0.low, which is also another buffer"),
        ("plain", lambda self, x: self.plain + x, "reads and replaces 0.plain"),
        ("listed", lambda self, x: [self.listed[0] + x], "reads and replaces 0.listed"),
        ("cache", lambda self, x: SimpleNamespace(keys=self.cache.keys + x), "reads and replaces 0.cache.keys"),
        ("name", lambda self, x: setattr(self.low, "data", self.low + x), "assigns to 0.low.data"),
    ],
)
@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_state_that_cannot_be_kept_is_refused(name, update, message):
    refuses(exported, (nn.Sequential(Keeping(name, update)), (torch.ones(40),)), message)


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_an_attribute_that_is_replaced_before_it_is_read_is_no_state():
    model, x = Keeping("plain", lambda self, x: x * 2), torch.randn(40)
    assert_close(exported(model, (x,)).forward(x), model(x))


def test_a_python_counter_is_warned_of():
    with pytest.warns(UserWarning, match="changes the number calls, but every call will start from 0"):
        exported(Keeping("calls", lambda self, x: self.calls + 1), (torch.ones(40),))


def test_weights_keep_their_width():
    model, x = nn.Linear(512, 1024).bfloat16(), torch.randn(7, 512).bfloat16()
    torch.testing.assert_close(exported(model, (x,)).forward(x), model(x), atol=0.02, rtol=0.02)
    assert Path("model.so").stat().st_size < 512 * 1024 * 2 + (1 << 18)


def changes_its_argument(x):
    return x.add_(1)


def uses_fft(x):
    return torch.fft.rfft(x).real


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            uses_fft,
            rf"test_export.py:{uses_fft.__code__.co_firstlineno + 1}:1: aten._fft_r2c.default cannot be exported",
        ),
        (nn.Dropout(), r"random numbers; is the model in `eval\(\)` mode"),
        (lambda x: x[x > 0], "a size depends on the data|has no lowering"),
        (lambda x: x * x.sum().item(), "makes a Python number from a tensor's elements"),
        (lambda x: x if x.sum() > 0 else -x, "torch.export cannot capture forward"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), r"test_export.py:\d+:1: cond cannot be"),
        (changes_its_argument, "the model changes its argument x"),
        (lambda x: functional.interpolate(x[None, None], scale_factor=1.1), "eager's kernels differ"),
    ],
)
def test_what_cannot_be_exported_leaves_the_old_files(model, message):
    Path("model.so").write_text("old")
    with pytest.raises(lowtide.Error, match=message):
        exported(model, (torch.ones(4),))
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("model.so", "old")]


def test_a_class_out_of_range_is_an_error():
    forward = exported(lambda x: functional.one_hot(x, 3), (torch.tensor([0, 1]),)).forward
    assert forward(torch.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]
    refuses(forward, (torch.tensor([3, 0]),), "in forward")


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.linear(x) + self.calls


@pytest.mark.parametrize("is_functional", [False, True])
def test_a_saved_program(is_functional):
    model, x = Counter(), torch.randn(4, 3)
    program = torch.export.export(model, (x,), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(program.run_decompositions() if is_functional else program, "model.pt2")
    compiled = lowtide.compile("model.pt2")
    assert command("compile", "model.pt2", "-o", "model.so").exit_code == 0
    library, first = lowtide.load("model.so"), model.linear(x) + 1
    for rows in (4, 1):
        expected = model(x[:rows])
        assert_close((compiled.forward(x[:rows]), library.forward(x[:rows])), (expected, expected))
    np.save("x.npy", x)
    for file in ("model.so", "model.pt2"):
        assert command("run", file, "--input=@x.npy", "--output=@y.npy").exit_code == 0
        assert_close(torch.from_numpy(np.load("y.npy")), first)
    with pytest.raises(lowtide.Error, match="cannot be pickled"):
        pickle.dumps(compiled)


def test_a_saved_program_takes_sizes_of_one_and_results_of_a_type_that_is_not_imported(monkeypatch):
    class Output(OrderedDict):
        pass

    pytree.register_pytree_node(
        Output,
        lambda x: ([*x.values()], [*x]),
        lambda *pair: Output(zip(*pair[::-1])),
        serialized_type_name="my.Output",
    )
    model = Calls(lambda x: Output(scores=(x.transpose(0, 1) @ torch.ones(4, 4)).flatten(0, 1)))
    axes = ({0: Dim("batch"), 1: Dim("length")},)
    torch.export.save(torch.export.export(model, (torch.ones(2, 3, 4),), dynamic_shapes=axes), "model.pt2")
    monkeypatch.delitem(pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE, "my.Output")
    forward = lowtide.compile("model.pt2").forward
    assert forward.output_names == ("scores",)
    for x in torch.randn(1, 1, 4), torch.randn(1, 5, 4), torch.randn(3, 1, 4):
        assert_close(forward(x), model(x)["scores"])


class Modes(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, *rest):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            y = self.linear(x) * torch.tensor([1.0, 2, 3, 4])
        return y + rest[0].sum() if rest[0].shape[0] < 5 * x.shape[0] else y


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_that_the_user_has_exported(strict):
    model, shapes, examples = Modes(), torch.export.ShapesCollection(), (torch.ones(3, 4), torch.ones(2))
    for x in examples:
        shapes[x] = {0: Dim.DYNAMIC}
    lowtide.export(torch.export.export(model, examples, dynamic_shapes=shapes, strict=strict), None, "model.so")
    forward, x = lowtide.load("model.so").forward, torch.randn(1, 4)
    assert_close(forward(x, torch.ones(4)), model(x, torch.ones(4)))
    refuses(forward, (x, torch.ones(5)), "the model was traced for")


def test_a_damaged_archive():
    torch.export.save(torch.export.export(model := nn.Linear(30, 20), (torch.ones(30),)), "whole.pt2")
    whole = Path("whole.pt2").read_bytes()
    flipped = whole.replace(model.bias.detach().numpy().tobytes(), bytes(80))
    for content, message in (whole[:-100], "is truncated"), (b"", "is truncated"), (flipped, "is damaged"):
        Path("model.pt2").write_bytes(content)
        result = command("compile", "model.pt2", "-o", "model.so")
        assert result.exit_code == 1 and f"model.pt2 {message}" in result.output
    assert {each.suffix for each in Path().iterdir()} == {".pt2"}


def test_mlir_has_no_header():
    with pytest.raises(lowtide.Error, match="which has no header"):
        lowtide.export(nn.ReLU(), (torch.ones(2),), "model.mlir", header="model.h")


def test_mlir_is_an_ordinary_tensor_program():
    model, x = Counter(), torch.randn(4, 3)
    lowtide.export(model, (x,), "model.mlir", dynamic_shapes=({0: Dim("n")},))
    assert_close(lowtide.compile("model.mlir").forward(torch.tensor(0.0), x[:3]), (torch.tensor(1.0), model(x[:3])))
    assert [each.name for each in Path().iterdir()] == ["model.mlir"]


def test_unsigned_numbers_are_refused_for_a_signed_argument():
    library = exported(lambda x: x / 2, (torch.ones(3, dtype=torch.int8),))
    assert library.forward(np.full(3, -56, np.int8)).tolist() == [-28] * 3
    with pytest.raises(lowtide.Error, match=r"must be .*int8.*; it is .*uint8"):
        library.forward(np.full(3, 200, np.uint8))


def test_an_exported_interpolation_keeps_masked_logits_infinite():
    def forward(x):
        return functional.interpolate(x, scale_factor=2, mode="bilinear")

    x = torch.randn(1, 2, 5, 6)
    x[..., 2:4, 3:] = -torch.inf
    library = exported(forward, (x,), ({2: Dim("height", min=2, max=64)},))
    assert_close(library.forward(x), forward(x))
