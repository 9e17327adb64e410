"""The printer against MLIR's, and the verifier."""

import pytest
from test_programs import PROGRAM
from test_ptr import ACCESSES, moved
from tools import after, mlir_opt, needs_mlir

import lowtide
from lowtide import opt

MIXED = """
func.func private @outside(i32) -> i32
func.func @f(%t: tensor<?x4xf32>, %m: memref<8xf32>, %n: index, %v: vector<4xf32>, %c: i1) -> tensor<?x4xf32> {
  %zero = arith.constant 0 : index
  %again = arith.constant 0 : index
  %minus = arith.constant -1 : i32
  %yes = arith.constant true
  %inf = arith.constant 0xFF800000 : f32
  %half = arith.constant dense<0.5> : vector<4xf32>
  %list = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>
  %rows = tensor.dim %t, %zero : tensor<?x4xf32>
  %e = tensor.empty(%rows) : tensor<?x4xf32>
  %f = linalg.fill ins(%inf : f32) outs(%e : tensor<?x4xf32>) -> tensor<?x4xf32>
  %g = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]} ins(%t : tensor<?x4xf32>) outs(%f : tensor<?x4xf32>) {
  ^body(%x: f32, %y: f32):
    %z = arith.maxnumf %x, %y fastmath<nnan> : f32
    linalg.yield %z : f32
  } -> tensor<?x4xf32>
  %flat = tensor.collapse_shape %g [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  %back = tensor.expand_shape %flat [[0, 1]] output_shape [%rows, 4] : tensor<?xf32> into tensor<?x4xf32>
  %part = tensor.extract_slice %back[%n, 0] [1, 4] [1, 1] : tensor<?x4xf32> to tensor<4xf32>
  %put = tensor.insert_slice %part into %back[0, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<?x4xf32>
  %view = memref.reinterpret_cast %m to offset: [%n], sizes: [2], strides: [2]
    : memref<8xf32> to memref<2xf32, strided<[2], offset: ?>>
  %r:2 = scf.for %i = %zero to %n step %n iter_args(%a = %inf, %b = %minus) -> (f32, i32) {
    %one = arith.constant 0 : index
    %w = scf.while (%k = %b) : (i32) -> i32 {
      scf.condition(%c) %k : i32
    } do {
    ^again(%k: i32):
      %l = func.call @outside(%k) : (i32) -> i32
      scf.yield %l : i32
    }
    scf.if %c {
      memref.store %a, %view[%one] {nontemporal = true} : memref<2xf32, strided<[2], offset: ?>>
    }
    %s = arith.addi %w, %b overflow<nsw> : i32
    scf.yield %a, %s : f32, i32
  }
  affine.for %i = 1 to %n step 2 {
    %x = affine.load %m[%i * 2 + symbol(%n) - 1] : memref<8xf32>
    affine.store %x, %m[%i floordiv 2] : memref<8xf32>
  }
  %sum = vector.reduction <add>, %v, %r#0 : vector<4xf32> into f32
  %lane = vector.extract %v[1] : f32 from vector<4xf32>
  %with = vector.insert %lane, %v [0] : f32 into vector<4xf32>
  %mix = vector.shuffle %v, %with [0, 5] : vector<4xf32>, vector<4xf32>
  %small = arith.truncf %sum toward_zero : f32 to bf16
  %id = gpu.thread_id y
  return %put : tensor<?x4xf32>
}"""
SAMPLES = {"mixed": MIXED, "program": PROGRAM, "ptr": ACCESSES, "metadata": moved("?xf32")}
SAMPLES |= {f"{name}-llvm": (SAMPLES[name], "convert-to-llvm") for name in ("program", "ptr")}


def words(text):
    return [word for line in text.splitlines() for word in line.partition("  // ")[0].split()]


@needs_mlir
@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_it_prints_as_mlir_does(sample):
    printed = after("", sample) if isinstance(sample, str) else after(sample[1], sample[0])
    assert words(printed) == words(mlir_opt(printed))
    assert words(after("", mlir_opt(printed))) == words(printed)


@needs_mlir
@pytest.mark.parametrize("sample", [MIXED, PROGRAM, ACCESSES], ids=["mixed", "program", "ptr"])
def test_generic_forms_cross_both_ways(sample):
    custom = words(mlir_opt(sample))
    assert words(mlir_opt(opt.show(opt.parse(sample), generic=True, locations=True))) == custom
    assert words(after("", mlir_opt(sample, "--mlir-print-op-generic"))) == custom
    assert words(after("", mlir_opt(sample, "--mlir-print-debuginfo"))) == custom


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("%y = arith.addf %i, %i : i32", "expects a float, not i32"),
        ("%y = arith.extsi %i : i32 to i8", "cast incompatible"),
        ("%y = memref.cast %m : memref<4xf32> to memref<8xf32>", "cast incompatible"),
        ("%y = memref.load %m[] : memref<4xf32>", "needs 1 indices, not 0"),
        (
            "%y = memref.subview %m[2] [4] [1] : memref<4xf32> to memref<4xf32, strided<[1], offset: 2>>",
            "out of bounds",
        ),
        ("%y = ptr.to_ptr %m : memref<4xf32> -> <#ptr.generic_space>", "one memory space"),
        ("%y = arith.constant 300 : i8", "300 is not a constant of type i8"),
        ("%y = tt.make_range {start = 0 : i32, end = 3 : i32} : tensor<4xi32>", "end - start"),
        ("%y = tt.make_range : tensor<4xi32>", "missing or malformed"),
        ('%y = "arith.cmpi"(%i, %i) : (i32, i32) -> i1', "requires the attribute 'predicate'"),
        ('%y = "arith.addi"(%i) : (i32) -> i32', "wrong number of operands"),
        ("call @g() : () -> ()", "@g, which is not defined"),
        ("call @f() : () -> ()", "does not match the type of @f"),
        ("%y = arith.addi %z, %i : i32", "undeclared SSA value name %z"),
        ("%y = arith.addi %y, %i : i32", "does not dominate"),
        (
            "cf.cond_br %c, ^a, ^b ^a: %y = arith.addi %i, %i : i32 cf.br ^b ^b: %z = arith.addi %y, %i : i32",
            "dominate",
        ),
        ('"arith.addi(%i, %i) : (i32, i32) -> i32 ' + "and so on " * 20, "no closing quote"),
        ("cf.br ^a ^a: cf.br ^a ^a:", "redefinition of block"),
        ("return", "must be the last operation"),
        ("func.func @g() { %y = arith.addi %i, %i : i32 return }", "does not dominate"),
        ("scf.if %c { " * 100 + "}" * 100, "nested more than 64 deep"),
        ("%y = arith.constant {a = " + "[" * 5000 + "} 1 : i8", "nested more than 64 deep"),
    ],
    ids=lambda text: text[:40],
)
def test_invalid_ir_is_refused_with_its_line(lines, message):
    with pytest.raises(lowtide.Error, match=f"^f.mlir:2:.*{message}"):
        opt.parse(f"func.func @f(%i: i32, %c: i1, %m: memref<4xf32>) {{\n{lines}\nreturn }}", "f.mlir")
