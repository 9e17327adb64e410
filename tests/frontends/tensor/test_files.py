"""The files that the commands read, and those that they write without being told their names."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from lowtide.cli.main import main

DOUBLE = """func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %y = arith.addf %x, %x : tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}"""


@pytest.fixture(autouse=True)
def _folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("model.mlir").write_text(DOUBLE)


def lowtide(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "written", "advice"),
    [
        ("compile model.mlir -o model.o", "model.h", "--header"),
        ("explain model.mlir", "model.mlir.html", "-o"),
        ("run model.mlir 2x2xf32=1 --save .", "result0.npy", "--save"),
    ],
)
def test_only_lowtide_s_own_files_are_replaced(line, written, advice):
    Path(written).write_text("written by hand")
    result = lowtide(line)
    assert result.exit_code == 1 and f"{written} would be overwritten" in result.stderr and advice in result.stderr
    assert sorted(Path().iterdir()) == sorted([Path("model.mlir"), Path(written)])
    assert Path(written).read_text() == "written by hand"
    Path(written).unlink()
    assert [lowtide(line).exit_code for _ in range(2)] == [0, 0] and Path(written).exists()


def test_a_header_can_be_named():
    Path("model.h").write_text("written by hand")
    assert lowtide("compile model.mlir -o model.o --header api.h").exit_code == 0
    assert Path("model.h").read_text() == "written by hand" and "model_main(" in Path("api.h").read_text()
    assert "three different files" in lowtide("compile model.mlir -o model.o --header model.mlir").stderr
    assert Path("model.mlir").read_text() == DOUBLE


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_any_layout_of_a_npy_file(dtype, order):
    np.save("x.npy", np.array([[1, 2], [3, 4]], dtype, order=order))
    assert lowtide("run model.mlir x.npy").stdout == "result[0]: 2x2xf32=[2 4][6 8]\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run model.mlir x.npz", "x.npz is an archive of arrays"),
        ("run model.mlir --input=@x.npz", "x.npz is an archive of arrays"),
        ("run model.mlir missing.npy", "No such file or directory: 'missing.npy'"),
        ("run model.mlir --input=@net.onnx", "the magic string is not correct"),
        ("compile net.onnx -o net.so", "takes MLIR as UTF-8 text, so convert a model in any other format"),
        ("compile net.onnx -o net.so", "a PyTorch model in a .pt2 file, or C in a .c file"),
        ("run net.onnx", "takes MLIR as UTF-8 text"),
    ],
)
def test_a_file_of_another_kind(line, message):
    np.savez("x.npz", x=np.ones((2, 2), "f"))
    Path("net.onnx").write_bytes(b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\xa6\x01")
    result = lowtide(line)
    assert result.exit_code == 1 and message in result.stderr
