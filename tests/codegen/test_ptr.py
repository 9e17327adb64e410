"""`ptr` to `llvm`, and `--convert-to-llvm` around it."""

import numpy as np
import pytest
from tools import after, mlir_opt, needs_mlir

import lowtide

P, SPACE = "!ptr.ptr<#ptr.generic_space>", "#ptr.generic_space"
MEMREFS = ["f32", "6xi8", "3x5xf32", "?x?xf32", "2x?x7xf64", "3x5xf32, strided<[20, 2], offset: 4>"]
MEMREFS += ["?x?xf32, strided<[?, ?], offset: ?>"]


def moved(memref):
    type = f"memref<{memref}, {SPACE}>"
    return f"""
    func.func @f(%m: {type}, %n: index) -> {type} {{
      %p = ptr.to_ptr %m : {type} -> <{SPACE}>
      %data = ptr.get_metadata %m : {type}
      %size = ptr.type_offset f32 : index
      %bytes = arith.muli %size, %n : index
      %q = ptr.ptr_add inbounds %p, %bytes : {P}, index
      %r = ptr.from_ptr %q metadata %data : <{SPACE}> -> {type}
      return %r : {type}
    }}"""


FLAGS = f"""
func.func @f(%p: {P}, %n: index) -> ({P}, {P}, {P}) {{
  %a = ptr.ptr_add %p, %n : {P}, index
  %b = ptr.ptr_add nusw %a, %n : {P}, index
  %c = ptr.ptr_add nuw %b, %n : {P}, index
  return %a, %b, %c : {P}, {P}, {P}
}}"""
SIZES = {"i1": 1, "i24": 4, "f80": 16, "vector<3xf32>": 16, "!llvm.struct<(i8, array<3 x f64>)>": 32, "index": 8}


def size_of(type):
    return f"func.func @f() -> index {{\n %n = ptr.type_offset {type} : index\n return %n : index }}"


@needs_mlir
@pytest.mark.parametrize("source", [*map(moved, MEMREFS), FLAGS, *map(size_of, SIZES)])
def test_the_output_is_that_of_mlir_opt(source):
    assert after("convert-to-llvm", source).split() == mlir_opt(source, "--convert-to-llvm").split()


@pytest.mark.parametrize("memref", MEMREFS)
def test_a_round_trip_is_the_memref_itself(memref):
    lowered = after("convert-to-llvm", moved(memref).replace("from_ptr %q", "from_ptr %p"))
    assert lowered.count("llvm.mlir.poison") == lowered.count("llvm.mlir.undef") == 1


@needs_mlir
def test_both_lowerings_compute_the_same():
    source, x = moved("?x?xf32"), np.arange(24, dtype=np.float32)
    want = (x.ctypes.data, x.ctypes.data + 12, 0, [2, 3], [3, 1])
    for lowered in (after("convert-to-llvm", source), mlir_opt(source, "--convert-to-llvm")):
        got = lowtide.compile(lowered).f(x, x, 0, 2, 3, 3, 1, 3)
        assert [np.asarray(each).tolist() for each in got] == list(want)
    assert lowtide.compile(source).f(x[:6].reshape(2, 3), 3).tolist() == [[3, 4, 5], [6, 7, 8]]


@pytest.mark.parametrize(("type", "size"), SIZES.items())
def test_type_offset_is_the_allocation_size(type, size):
    assert lowtide.compile(size_of(type)).f() == size


def test_to_ptr_leaves_out_the_offset():
    type = f"memref<2xf32, strided<[1], offset: 3>, {SPACE}>"
    source = f"func.func @f(%m: {type}) -> {P} {{\n %p = ptr.to_ptr %m : {type} -> <{SPACE}>\n return %p : {P} }}"
    x = np.zeros(5, np.float32)
    assert lowtide.compile(source).f(x[3:]) == x.ctypes.data


def test_from_ptr_without_metadata_stays():
    type = f"memref<f32, {SPACE}>"
    source = f"func.func @f(%p: {P}) -> {type} {{\n %m = ptr.from_ptr %p : <{SPACE}> -> {type}\n return %m : {type} }}"
    assert "ptr.from_ptr" in after("convert-ptr-to-llvm", source)
    with pytest.raises(lowtide.Error, match=r":2:7: .*without metadata"):
        lowtide.compile(source)


ACCESSES = f"""
func.func @f(%x: {P}, %out: {P}) -> (i64, i32) {{
  %steps = arith.constant dense<[12, 0, 8, 4]> : vector<4xindex>
  %mask = arith.constant dense<[true, true, false, true]> : vector<4xi1>
  %other = arith.constant dense<-1> : vector<4xi32>
  %far = arith.constant 16 : i32
  %from = ptr.ptr_add %x, %steps : {P}, vector<4xindex>
  %gathered = ptr.gather %from, %mask, %other alignment = 4 : vector<4x{P}> -> vector<4xi32>
  ptr.store %gathered, %out : vector<4xi32>, {P}
  %second = ptr.ptr_add %out, %far : {P}, i32
  %loaded = ptr.masked_load %x, %mask, %other : {P} -> vector<4xi32>
  ptr.masked_store %loaded, %second, %mask : vector<4xi32>, {P}
  %third = ptr.ptr_add %second, %far : {P}, i32
  %to = ptr.ptr_add %third, %steps : {P}, vector<4xindex>
  ptr.scatter %loaded, %to, %mask : vector<4xi32>, vector<4x{P}>
  %null = ptr.constant #ptr.null : {P}
  %page = ptr.constant #ptr.address<0x1000> : {P}
  %gap = ptr.ptr_diff nuw %page, %null : {P} -> i64
  %first = ptr.load volatile %x atomic monotonic alignment = 4 : {P} -> i32
  return %gap, %first : i64, i32
}}"""


@pytest.mark.parametrize("passes", ["", "convert-ptr-to-llvm", "convert-to-llvm"])
def test_every_access_reaches_machine_code(passes):
    x, out = np.array([10, 11, 12, 13], np.int32), np.zeros(12, np.int32)
    assert lowtide.compile(after(passes, ACCESSES)).f(x, out) == (4096, 10)
    assert out.tolist() == [13, 10, -1, 11, 10, 11, 0, 13, 11, 13, 0, 10]


@needs_mlir
@pytest.mark.parametrize("passes", ["", "convert-ptr-to-llvm", "convert-to-llvm"])
def test_mlir_opt_reads_every_access(passes):
    assert ("ptr.gather" in mlir_opt(after(passes, ACCESSES))) == (not passes)
