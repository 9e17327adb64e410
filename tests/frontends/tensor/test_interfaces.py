"""`lowtide.compile`, `lowtide run` and `lowtide compile` on tensor programs."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from support import before_unmapped_page, run_script

import lowtide
from lowtide import opt
from lowtide.cli.main import main as command

WEIGHTS = np.arange(60, dtype="f").reshape(3, 20)
MODEL = f"""
func.func @main(%x: tensor<?x3xf32>, %scale: f32) -> (tensor<?x20xf32>, f32) {{
  %w = arith.constant dense_resource<layer.weight> : tensor<3x20xf32>
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x3xf32>
  %start = tensor.splat %scale[%n] : tensor<?x20xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x3xf32>, tensor<3x20xf32>) outs(%start : tensor<?x20xf32>) -> tensor<?x20xf32>
  %first = tensor.extract %y[%c0, %c0] : tensor<?x20xf32>
  return %y, %first : tensor<?x20xf32>, f32
}}
func.func @twice(%x: tensor<2x3xbf16>) -> tensor<2x3xbf16> {{
  %y = arith.addf %x, %x : tensor<2x3xbf16>
  return %y : tensor<2x3xbf16>
}}
{{-#
  dialect_resources: {{ builtin: {{
    layer.weight: "0x04000000{WEIGHTS.tobytes().hex()}"
  }} }}
#-}}
"""
X = np.arange(12, dtype="f").reshape(4, 3)
E2E = sorted((Path(__file__).parents[4] / "shared/upstream/iree/e2e").glob("*.mlir"))


def lowtide_command(*arguments):
    return CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "my modèl.mlir").write_bytes(b"\xef\xbb\xbf" + MODEL.replace("\n", "\r\n").encode())
    return path


def test_arrays_of_any_layout():
    main, guarded = lowtide.compile(MODEL).main, before_unmapped_page(12, "f").reshape(4, 3)
    guarded[:] = X
    unaligned = np.frombuffer(b"." + X.tobytes(), "f", offset=1).reshape(4, 3)
    for x in (guarded, np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], (4, 3)), unaligned):
        np.testing.assert_array_equal(main(x, 1)[0], x @ WEIGHTS + 1)


def test_pytorch_in_gives_pytorch_out():
    program, x = lowtide.compile(MODEL), torch.arange(6.0).view(3, 2).t().requires_grad_()
    torch.testing.assert_close(program.main(x, 0)[0], x @ torch.from_numpy(WEIGHTS))
    for each in (x.bfloat16(), x.bfloat16().contiguous(), x.bfloat16().contiguous()._neg_view()):
        torch.testing.assert_close(program.twice(each), 2 * each)
    assert program.twice(np.ones((2, 3), ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16


def test_other_weights_under_the_same_text_take_effect():
    other = MODEL.replace(WEIGHTS.tobytes().hex(), (-WEIGHTS).tobytes().hex())
    for text, weights in ((MODEL, WEIGHTS), (other, -WEIGHTS), (opt.show(opt.parse(MODEL)), WEIGHTS)):
        np.testing.assert_array_equal(lowtide.compile(text).main(X, 0)[0], X @ weights)


def test_calls_from_many_threads():
    main = lowtide.compile(MODEL).main

    def work(n):
        x = np.full((5000 + n, 3), n, "f")
        return all(np.array_equal(main(x, 0)[0], x @ WEIGHTS) for _ in range(20))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_it_needs_neither_triton_nor_pytorch(model, tmp_path):
    script = f"""
        import sys, lowtide, numpy
        main = lowtide.compile({str(model)!r}).main
        print(main(numpy.ones((1, 3), "f"), 0)[1], {{"triton", "torch"}} & {{*sys.modules}})
        lowtide.compile("tt.func @k() {{ tt.return }}").k[1]()
    """
    assert run_script(tmp_path, script) == "60.0 set()\n"


def test_run_takes_and_gives_values_as_iree_does(model):
    np.save("x.npy", X)
    assert (
        lowtide_command("run", model, "--input=@x.npy", "--input=2", "--output=@y.npy", "--output=-").output
        == "result[1]: f32=102\n"
    )
    np.testing.assert_array_equal(np.load("y.npy"), X @ WEIGHTS + 2)
    for given, shown in [("2x3xbf16=1.5", "[3 3 3][3 3 3]"), ("2x3xbf16=[1 2 3][4,5,0.25]", "[2 4 6][8 10 0.5]")]:
        assert (
            lowtide_command("run", model, "--function=twice", f"--input={given}").output
            == f"result[0]: 2x3xbf16={shown}\n"
        )
    lowtide_command("run", model, "--function=twice", "--input=2x3xbf16=1", "--output=@z.npy")
    assert "[4 4 4]" in lowtide_command("run", model, "--function=twice", "--input=@z.npy").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--input=2x3xbf16=1,2"], "cannot read the argument '2x3xbf16=1,2'"),
        (["--input=2x3xf32=1"], "argument 0 must be a 2x3 array of bfloat16; it is a 2x3 array of float32"),
        (["--input=@missing.npy"], "No such file"),
        ([], "takes 1 arguments, not 0"),
        (["--input=2x3xbf16", "--output=y.npy"], "--output takes @FILE"),
    ],
)
def test_run_says_what_is_wrong(model, arguments, message):
    result = lowtide_command("run", model, "--function=twice", *arguments)
    assert result.exit_code == 1 and message in result.output


PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
  static float x[100000][3];
  x[99999][2] = 1;
  float first;
  model_main_result0 y;
  int status = model_main(&x[0][0], 100000, 0.5f, &y, &first);
  printf("%d %g %g %ld\n", status, first, y.data[99999 * 20 + 19], (long)y.shape[0]);
  free(y.data);
  uint16_t halves[6] = {0x3f80}, doubled[6];
  printf("%x\n", model_twice(halves, doubled) + doubled[0]);
  puts(model_error(model_main(&x[0][0], 0, 0, &y, &first)));
}
"""
PRINTED = r"0 0.5 59.5 100000\n4000\n.*modèl.mlir:8:12: in main: an index of tensor.extract is out of bounds\n"


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("suffix", ["so", "o", "s"])
def test_a_library_runs_from_c(model, suffix):
    assert (
        lowtide_command("compile", model, "-o", f"model.{suffix}", *["--target=x86-64-v2"] * (suffix == "s")).exit_code
        == 0
    )
    Path("main.c").write_text(PROGRAM)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", f"./model.{suffix}", "-lm", "-lpthread"], check=True)
    assert re.fullmatch(PRINTED, subprocess.run(["./a.out"], capture_output=True, text=True, timeout=60).stdout)


def test_compile_for_another_architecture(model):
    assert lowtide_command("compile", model, "-o", "model.ll", "--target=aarch64").exit_code == 0
    assert 'target triple = "aarch64' in Path("model.ll").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "model.dll"], "must end in one of"),
        (["-o", "m.o", "--target=z80"], "choose from"),
        (["-o", "no/m.o"], "cannot write"),
    ],
)
def test_compile_says_what_is_wrong(model, arguments, message):
    result = lowtide_command("compile", model, *arguments)
    assert result.exit_code == 1 and message in result.output


def test_linking_needs_no_tools(model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert lowtide_command("compile", model, "-o", "model.so").exit_code == 0
    y, first = lowtide.load("model.so").main(X, 0.5)
    assert first == y[0, 0]
    np.testing.assert_array_equal(y, X @ WEIGHTS + 0.5)


@pytest.mark.parametrize("file", E2E, ids=lambda file: file.stem)
def test_irees_own_checks(file):
    """The f16 matmul expects a sum that is rounded at each step; `test_narrow_sums_accumulate_in_f32` has its kind."""
    for name in re.findall(r"func.func @(\w+)", file.read_text()):
        result = lowtide_command("run", file, f"--function={name}")
        if re.search("f4E2M1FN|i[24]_", name):
            assert re.search("narrower than 8 bits|no scaled casts", result.output)
        elif not name.endswith("f16_f16"):
            assert (result.exit_code, result.output) == (0, "")
