"""IREE's two bf16 passes, and the same for fp8."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16
from tools import after, mlir_opt, needs_mlir

import lowtide

STORAGE, ARITHMETIC = "iree-convert-bf16-to-uint16-buffers", "iree-convert-bf16-arith-to-f32"
SOURCE = """
memref.global "private" constant @table : memref<2xbf16> = dense<[1.0, 256.0]>
func.func private @sum(%x: bf16, %y: bf16) -> bf16 {
  %z = arith.addf %x, %y : bf16
  cf.br ^end(%z : bf16)
^end(%r: bf16):
  return %r : bf16
}
func.func @f(%out: memref<2xbf16>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : bf16
  %scale = arith.constant dense<[1.0, 2.0]> : vector<2xbf16>
  %table = memref.get_global @table : memref<2xbf16>
  %start = memref.load %table[%c1] {nontemporal = true} : memref<2xbf16>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%x = %start) -> (bf16) {
    %y = func.call @sum(%x, %one) : (bf16, bf16) -> bf16
    %z = arith.addf %y, %one : bf16
    scf.yield %z : bf16
  }
  %both = vector.broadcast %total : bf16 to vector<2xbf16>
  %result = vector.fma %both, %scale, %both : vector<2xbf16>
  vector.store %result, %out[%c0] : memref<2xbf16>, vector<2xbf16>
  return
}"""


@pytest.mark.parametrize("passes", ["", STORAGE, ARITHMETIC, f"{ARITHMETIC},{STORAGE}"])
def test_every_operation_keeps_its_rounding(passes):
    """256 + 1 is 256 in bf16, however often it is done."""
    out = np.zeros(2, bfloat16)
    lowtide.compile(after(passes, SOURCE)).f(out.view(np.int16) if STORAGE in passes else out, 8)
    assert out.tolist() == [512, 768]


def test_only_what_computes_stays_bf16():
    converted = after(STORAGE, SOURCE)
    keep = {word for line in converted.splitlines() if "bf16" in line for word in line.split()[2:3]}
    assert keep == {"arith.bitcast", "arith.addf", "vector.fma"}
    for text in ("16256 : i16", "dense<[16256, 16384]>", "dense<[16256, 17280]>", "{nontemporal = true}"):
        assert text in converted


@needs_mlir
def test_storage_alone_gives_valid_ir():
    assert "arith.addf" in mlir_opt(after(STORAGE, SOURCE))


def test_the_bf16_passes_leave_other_floats_and_the_general_ones_take_fp8():
    source = SOURCE.replace("bf16", "f8E5M2")
    assert after(f"{ARITHMETIC},{STORAGE}", source) == after("", source)
    out = np.zeros(2, ml_dtypes.float8_e5m2)
    lowtide.compile(after("narrow-float-buffers-to-integers", source)).f(out.view(np.int8), 8)
    assert out.tolist() == [512, 768]


def test_narrowing_rounds_to_even_and_keeps_nans_and_subnormals():
    source = """func.func @f(%x: vector<8xf32>) -> vector<8xbf16> {
      %y = arith.truncf %x : vector<8xf32> to vector<8xbf16>
      return %y : vector<8xbf16> }"""
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F800001, 0x00010000, 0x00018000, 0x7F7FFFFF, 0x80000000]
    got = lowtide.compile(after(STORAGE, source)).f(np.array(bits, np.uint32).view(np.float32))
    assert got.view(np.uint16).tolist() == [0x3F80, 0x3F82, 0x3F81, 0x7FC0, 0x0001, 0x0002, 0x7F80, 0x8000]
