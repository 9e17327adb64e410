"""Polygeist's folds."""

import numpy as np
import pytest
from tools import after

import lowtide
from lowtide.frontends.memref import pipeline

OFFSET = "memref<4xf32, strided<[1], offset: 2>>"


def to_memref(name, pointer, type="memref<?xi32>", source="!llvm.ptr"):
    return f'{name} = "polygeist.pointer2memref"({pointer}) : ({source}) -> {type}'


def to_pointer(name, memref, type, result="!llvm.ptr"):
    return f'{name} = "polygeist.memref2pointer"({memref}) : ({type}) -> {result}'


def step(name, pointer, index, element):
    operands = "!llvm.ptr" if isinstance(index, int) else "!llvm.ptr, i64"
    return f"{name} = llvm.getelementptr {pointer}[{index}] : ({operands}) -> !llvm.ptr, {element}"


def function(arguments, result, *lines):
    return "\n".join([f"func.func @f({arguments}) -> {result} {{", *lines, f"return %r : {result} }}"])


@pytest.mark.parametrize(
    ("source", "result", "left"),
    [
        ("memref<4xf32>", "memref<4xf32>", "return %arg0"),
        ("memref<4xf32>", "memref<?xf32>", "memref.cast"),
        ("memref<4xf32>", "memref<8xf32>", "pointer2memref"),
        ("memref<4xf32>", "memref<4xi32>", "pointer2memref"),
        (OFFSET, OFFSET, "pointer2memref"),
    ],
)
def test_a_round_trip_folds_only_where_a_cast_is_right(source, result, left):
    lines = to_pointer("%p", "%m", source), to_memref("%r", "%p", result)
    assert left in after("canonicalize", function(f"%m: {source}", result, *lines))


def test_the_reverse_round_trip_minds_offsets_and_address_spaces():
    def trip(type, result):
        return function("%p: !llvm.ptr", result, to_memref("%m", "%p", type), to_pointer("%r", "%m", type, result))

    assert "llvm.addrspacecast" in after("canonicalize", trip("memref<4xf32>", "!llvm.ptr<1>"))
    assert lowtide.compile(trip(OFFSET, "!llvm.ptr")).f(4096) == 4104


def test_casts_and_steps_of_zero_are_absorbed():
    lines = [
        "%a = llvm.addrspacecast %p : !llvm.ptr<1> to !llvm.ptr",
        "%b = llvm.bitcast %a : !llvm.ptr to !llvm.ptr",
        step("%c", "%b", "0, 0", "!llvm.array<4 x i32>").replace(", i64", ""),
        to_memref("%m", "%c", "memref<4xi32>"),
        "%r = memref.cast %m : memref<4xi32> to memref<?xi32>",
    ]
    folded = after("canonicalize", function("%p: !llvm.ptr<1>", "memref<?xi32>", *lines))
    assert to_memref("%0", "%arg0", source="!llvm.ptr<1>") + "\n    return %0" in folded


@pytest.mark.parametrize(
    ("first", "second", "folds", "want"),
    [
        (("%i", "i16"), ("%j", "i16"), False, 1),  # Halves that make a whole only at run time.
        (("%i", "i16"), ("%i", "i16"), True, 1),
        ((1, "i16"), (3, "i16"), True, 2),
        (("%twice", "i16"), ("%j", "i64"), True, 3),
        (("%i", "i24"), ("%j", "!llvm.array<8 x i1>"), True, 3),  # Sizes include padding.
    ],
)
def test_steps_are_summed_before_they_are_divided(first, second, folds, want, monkeypatch):
    source = function(
        "%p: !llvm.ptr, %i: i64, %j: i64",
        "i32",
        "%c0 = arith.constant 0 : index\n %c2 = arith.constant 2 : i64\n %twice = arith.muli %i, %c2 : i64",
        step("%a", "%p", *first),
        step("%b", "%a", *second),
        to_memref("%m", "%b"),
        "%r = memref.load %m[%c0] {nontemporal = true} : memref<?xi32>",
    )
    folded = after("canonicalize", source)
    assert ("getelementptr" not in folded) == folds and "nontemporal = true" in folded
    monkeypatch.setattr(pipeline, "PROGRAM", [each for each in pipeline.PROGRAM if not each.optional])
    assert [lowtide.compile(text).f(np.arange(8, dtype=np.int32), 1, 1) for text in (source, folded)] == [want] * 2


def test_a_declined_fold_changes_nothing():
    type = "memref<?xi32, strided<[2]>>"
    lines = step("%a", "%p", "%i", "i32"), to_memref("%m", "%a", type), f"%r = memref.load %m[%n] : {type}"
    source = function("%p: !llvm.ptr, %i: i64, %n: index", "i32", *lines)
    assert after("canonicalize", source) == after("", source)
    assert lowtide.compile(source).f(np.arange(8, dtype=np.int32), 1, 2) == 5


@pytest.mark.parametrize(("index", "access"), [("%k", "affine.store"), ("%j", "memref.store")])
def test_affine_accesses_stay_affine_where_they_can(index, access):
    source = function(
        "%p: !llvm.ptr, %j: i64, %r: i32",
        "i32",
        "affine.for %i = 0 to 3 {\n %k = arith.index_cast %i : index to i64",
        step("%a", "%p", index, "i64"),
        to_memref("%m", "%a"),
        "affine.store %r, %m[%i + 1] : memref<?xi32> }",
    )
    folded, x = after("canonicalize", source), np.zeros(8, np.int32)
    assert access in folded and "getelementptr" not in folded
    lowtide.compile(folded).f(x, 1, 9)
    assert np.flatnonzero(x).tolist() == ([1, 4, 7] if index == "%k" else [3, 4, 5])
