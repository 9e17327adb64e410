"""`lowtide.compile` and `lowtide run`."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from tools import after, mlir_opt, needs_mlir

import lowtide
from lowtide.cli.main import main

STRIDED = "memref<?xf32, strided<[?], offset: ?>>"
PROGRAM = f"""
memref.global "private" constant @weights : memref<3xf32> = dense<[1.0, 10.0, 100.0]>
func.func private @dot(%x: {STRIDED}) -> (f32, index) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %w = memref.get_global @weights : memref<3xf32>
  %n = memref.dim %x, %c0 : {STRIDED}
  cf.br ^test(%c0, %zero : index, f32)
^done:
  return %sum, %i : f32, index
^test(%i: index, %sum: f32):
  %more = arith.cmpi slt, %i, %n : index
  cf.cond_br %more, ^step, ^done
^step:
  %a = memref.load %x[%i] : {STRIDED}
  %b = memref.load %w[%i] : memref<3xf32>
  %product = arith.mulf %a, %b : f32
  %total = arith.addf %sum, %product : f32
  %next = arith.addi %i, %c1 : index
  cf.br ^test(%next, %total : index, f32)
}}
func.func @main(%x: memref<3x4xf32>, %j: index) -> (f32, index) {{
  %copy = memref.alloc() : memref<3x4xf32>
  memref.copy %x, %copy : memref<3x4xf32> to memref<3x4xf32>
  %column = memref.subview %copy[0, %j] [3, 1] [1, 1] : memref<3x4xf32> to memref<3xf32, strided<[4], offset: ?>>
  %any = memref.cast %column : memref<3xf32, strided<[4], offset: ?>> to {STRIDED}
  %r:2 = call @dot(%any) : ({STRIDED}) -> (f32, index)
  memref.dealloc %copy : memref<3x4xf32>
  return %r#0, %r#1 : f32, index
}}"""
X = np.arange(12, dtype=np.float32).reshape(3, 4)
DOUBLE = """
tt.func @double(%x: !tt.ptr<f32>) {
  %i = tt.get_program_id x : i32
  %p = tt.addptr %x, %i : !tt.ptr<f32>, i32
  %a = tt.load %p : !tt.ptr<f32>
  %b = arith.addf %a, %a : f32
  tt.store %p, %b : !tt.ptr<f32>
  tt.return
}"""


def test_memrefs_branches_calls_and_globals():
    program = lowtide.compile(PROGRAM)
    assert program.main(X, 1) == program.main(torch.from_numpy(X), 1) == (951.0, 3)
    assert list(program.functions) == ["main"]


def test_the_same_after_conversion_to_llvm():
    assert lowtide.compile(after("convert-to-llvm", PROGRAM)).main(X, X, 0, 3, 4, 4, 1, 1) == (951.0, 3)


@needs_mlir
def test_mlir_opt_accepts_that_conversion():
    assert "func.func" not in mlir_opt(after("convert-to-llvm", PROGRAM))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X,), "takes 2 arguments, not 1"),
        ((X.astype(np.float64), 0), "expected elements of float32"),
        ((X[:2], 0), r"expected the shape \(3, 4\)"),
        ((np.asfortranarray(X), 0), "do not fit the memref's layout"),
        ((X, 0.5), "argument 1: 0.5 is not an integer"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(lowtide.Error, match=message):
        lowtide.compile(PROGRAM).main(*arguments)


def test_names_stay_text_and_division_does_not_trap():
    source = 'llvm.func @"a \\22b\\22(){"(%x: i32) -> i32 {\n %y = llvm.sdiv %x, %x : i32\n llvm.return %y : i32 }'
    function = lowtide.compile(source)['a "b"(){']
    assert function(7) == 1 and isinstance(function(0), int)


def test_affine_division_rounds_down():
    source = """func.func @f(%x: index) -> (index, index, index) {
      %a = affine.apply affine_map<(d0) -> (d0 mod 3)>(%x)
      %b = affine.apply affine_map<(d0) -> ((5 - d0) floordiv 3)>(%x)
      %c = affine.apply affine_map<(d0) -> (d0 ceildiv 3)>(%x)
      return %a, %b, %c : index, index, index }"""
    f = lowtide.compile(after("", source)).f
    assert [f(x) for x in range(-7, 8)] == [(x % 3, (5 - x) // 3, -(-x // 3)) for x in range(-7, 8)]


def test_a_kernel_runs_on_a_grid_and_is_checked(tmp_path):
    (path := tmp_path / "double.ttir").write_text(DOUBLE)
    kernel, x = lowtide.compile(path).double, np.ones(3, np.float32)
    kernel[2](x)
    assert x.tolist() == [2, 2, 1]
    with pytest.raises(lowtide.Error, match=r"double\.ttir:5:8: out-of-bounds load"):
        kernel[4](x)
    with pytest.raises(lowtide.Error, match="needs a grid"):
        kernel(x)


def test_the_run_command(tmp_path):
    (tmp_path / "double.ttir").write_text(DOUBLE)
    (tmp_path / "dot.mlir").write_text(PROGRAM)
    np.save(tmp_path / "x.npy", X)

    def run(file, *arguments):
        return CliRunner().invoke(main, ["run", str(tmp_path / file), *arguments], catch_exceptions=False).output

    assert run("double.ttir", "--grid", "2", "[1,-2,3]", "--save", str(tmp_path)) == "arg0 = [ 2. -4.  3.]\n"
    assert np.load(tmp_path / "arg0.npy").tolist() == [2, -4, 3]
    assert run("dot.mlir", str(tmp_path / "x.npy"), "1") == "result0 = 951.0\nresult1 = 3\n"
    assert "needs --grid" in run("double.ttir", "[1]")
    assert "cannot read the argument" in run("dot.mlir", "missing.npy", "1")
