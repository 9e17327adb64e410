"""What is wrong with a program or its arguments is said, with its line. Nothing crashes."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import lowtide

F = np.zeros(4, "f")


def function(parameters, line, result):
    return f"func.func @main({parameters}) -> {result} {{\n  %r = {line}\n  return %r : {result}\n}}"


ADD = function("%x: tensor<?xf32>, %y: tensor<?xf32>", "arith.addf %x, %y : tensor<?xf32>", "tensor<?xf32>")
GATHER = function(
    "%x: tensor<?xf32>, %at: tensor<?x1xi32>",
    "tensor.gather %x[%at] gather_dims([0]) : (tensor<?xf32>, tensor<?x1xi32>) -> tensor<?xf32>",
    "tensor<?xf32>",
)
SLICE = function(
    "%x: tensor<4xf32>, %o: index, %n: index, %s: index",
    "tensor.extract_slice %x[%o] [%n] [%s] : tensor<4xf32> to tensor<?xf32>",
    "tensor<?xf32>",
)
SPLAT = function("%v: f32, %m: index, %n: index", "tensor.splat %v[%m, %n] : tensor<?x?xf32>", "tensor<?x?xf32>")
CONVOLUTION = function(
    "%x: tensor<?xf32>, %w: tensor<?xf32>",
    "linalg.conv_1d ins(%x, %w : tensor<?xf32>, tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>",
    "tensor<?xf32>",
)
RESHAPE = function(
    "%x: tensor<?xf32>, %n: index",
    "tensor.expand_shape %x [[0, 1]] output_shape [%n, 2] : tensor<?xf32> into tensor<?x2xf32>",
    "tensor<?x2xf32>",
)
CAST = function("%x: tensor<?xf32>", "tensor.cast %x : tensor<?xf32> to tensor<5xf32>", "tensor<5xf32>")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (ADD, (F, F[:3]), "axis 0 of operand 0 of arith.addf does not fit"),
        (GATHER, (F, np.array([[0]] * 99_999 + [[4]], "i4")), "out of bounds"),
        (GATHER, (F, np.array([[-1]], "i4")), "out of bounds"),
        (GATHER, (F[:0], np.array([[0]], "i4")), "out of bounds"),
        (SLICE, (F, 3, 2, 1), "slice of tensor.extract_slice is out of bounds"),
        (SLICE, (F, 0, 5, 1 << 62), "slice of tensor.extract_slice is out of bounds"),
        (SLICE, (F, 3, -1, 1), "out of bounds"),
        (SPLAT, (1, -1, -1), "negative size"),
        (SPLAT, (1, 1 << 32, 1 << 32), "more than 2..44 elements"),
        (CONVOLUTION, (F, F[:2]), "operand 0 of linalg.conv_1d does not fit"),
        (RESHAPE, (F, 3), "changes the number of elements"),
        (CAST, (F,), "does not have the shape"),
    ],
)
def test_what_fails_at_run_time(text, arguments, message, path):
    with pytest.raises(lowtide.Error, match=f"<text>:2:8: in main: .*{message}"):
        lowtide.compile(text).main(*arguments)


def test_running_out_of_memory():
    main = lowtide.compile(SPLAT).main
    with pytest.raises(lowtide.Error, match="not enough memory"):
        main(1, 1 << 22, 1 << 22)
    assert main(1, 1, 2).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((F,), "main takes 2 arguments, not 1"),
        ((F, np.zeros(4)), r"argument 1 must be a \? array of float32; it is a 4 array of float64"),
        ((torch.zeros(2, 2), F), r"argument 0 must be a \? array of float32; it is a 2x2 array of float32"),
        ((F, [1.0]), "argument 1 must be .*not list"),
        ((F, torch.zeros(4, device="meta")), "argument 1 must be"),
        ((F, F.astype(">f4")), "argument 1 must be"),
    ],
)
def test_a_wrong_argument(arguments, message):
    with pytest.raises(lowtide.Error, match=message):
        lowtide.compile(ADD).main(*arguments)


MATMUL = "linalg.matmul ins(%x, %x : tensor<2x3xf32>, tensor<2x3xf32>) outs(%x : tensor<2x3xf32>) -> tensor<2x3xf32>"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function("%x: tensor<2x3xf32>", MATMUL, "tensor<2x3xf32>"), ":2:8: .*of linalg.matmul does not fit"),
        (function("%x: tensor<2x3xf32>", MATMUL.replace("matmul", "matvec"), "tensor<2x3xf32>"), ":2:8: .*wrong rank"),
        (
            function("%x: tensor<2xi8>", "arith.trunci %x : tensor<2xi8> to tensor<2xi4>", "tensor<2xi4>"),
            ":2:8: .*narrower than 8 bits",
        ),
        (function("%x: tensor<*xf32>", "arith.constant 0 : index", "index"), ":1:1: .*only ranked tensors"),
        (
            function("", "arith.constant dense_resource<w> : tensor<2xf32>", "tensor<2xf32>"),
            ":2:.*no hex bytes for the resource w",
        ),
        (
            function("%x: tensor<2xf32>", "func.call @main(%x) : (tensor<2xf32>) -> tensor<2xf32>", "tensor<2xf32>"),
            ":2:8: .*recursive",
        ),
    ],
)
def test_what_is_refused_at_compile_time(text, message):
    with pytest.raises(lowtide.Error, match=message):
        lowtide.compile(text)


def _with_storage(size, start=0):
    tensor = torch.ones(start + 4)[start:]
    tensor.untyped_storage().resize_(size)
    return tensor


DOUBLE = "func.func @main(%x: T) -> T {\n %y = arith.addf %x, %x : T\n return %y : T\n}"
WITHOUT_VALUES = {
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(4)),
    "part of a fake": lambda: FakeTensorMode().from_tensor(torch.ones(9))[5:],
    "meta": lambda: torch.ones(4, device="meta"),
    "zero": lambda: torch._efficientzerotensor(4),
    "functional": lambda: torch._to_functional_tensor(torch.ones(4)),
    "opaque": lambda: torch.ones(4).to_mkldnn(),
    "freed": lambda: _with_storage(0),
    "part of a freed": lambda: _with_storage(0, 4),
    "shrunk": lambda: _with_storage(12),
}


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("kind", ["tensor<4xf32>", "tensor<?xf32>", "C"])
def test_a_tensor_without_its_values_in_memory_is_refused(kind, tmp_path):
    (source := tmp_path / "k.c").write_text("float last(const float a[4]) { return 2 * a[3]; }")
    function = lowtide.compile(source).last if kind == "C" else lowtide.compile(DOUBLE.replace("T", kind)).main
    assert (torch.as_tensor(function(torch.ones(9)[5:])) == 2).all()
    for make in WITHOUT_VALUES.values():
        with pytest.raises(lowtide.Error, match="argument"):
            function(make())


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_no_result_is_written_to_a_fake_tensor():
    function, x = lowtide.compile(DOUBLE.replace("T", "tensor<4xf32>")).main, torch.ones(4)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(lowtide.Error, match="no memory behind"):
        function(x)
