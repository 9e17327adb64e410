"""`tt` to `tts` to `memref`, by running each program before and after."""

from pathlib import Path

import numpy as np
import pytest
from tools import after, mlir_opt, needs_mlir

import lowtide

BLOCK, VALUES = "tensor<4x4x!tt.ptr<f32>>", "tensor<4x4xf32>"
X = np.arange(200, dtype=np.float32)
ROWS, COLUMNS = np.ogrid[:4, :4]


def make(name, base="%x", strides="8, 1", offsets="0, 0", shape="0, 0"):
    lists = f"strides: [{strides}], offsets: [{offsets}], shape: [{shape}], order: []"
    return f"{name} = tts.make_tptr {base} to sizes: [4, 4], {lists} : <f32> to {BLOCK}"


def load(name, pointer, mask=""):
    operands, types = (f"{pointer}, %other", f"{BLOCK}, f32") if mask else (pointer, BLOCK)
    properties = f"operandSegmentSizes = array<i32: 1, 0, {int(bool(mask))}>, static_mask_dims = array<i64{mask}>"
    return f'{name} = "tts.load"({operands}) <{{{properties}}}> : ({types}) -> {VALUES}'


def store(pointer, value, mask=""):
    return f'"tts.store"({pointer}, {value}) <{{static_mask_dims = array<i64{mask}>}}> : ({BLOCK}, {VALUES}) -> ()'


def kernel(*lines):
    head = "tt.func @k(%x: !tt.ptr<f32>, %out: !tt.ptr<f32>, %n: index) {"
    constants = ["%other = arith.constant -1.0 : f32", *(f"%c{n} = arith.constant {n} : index" for n in (0, 1))]
    return "\n".join([head, *constants, make("%dense", "%out", "4, 1"), *lines, "tt.return", "}"])


def run(source, n=0, size=16):
    results = []
    for text in (source, after("structured-to-memref", source)):
        results.append(np.zeros(size, np.float32))
        lowtide.compile(text).k[1](X, results[-1], n)
    np.testing.assert_array_equal(*results)
    return results[0].reshape(-1, 4)


def test_a_block_is_one_view_and_what_is_static_stays_so():
    source = kernel(make("%p", offsets="16, 3"), load("%v", "%p", ": 3, 2"), store("%dense", "%v", ": 4, 3"))
    lowered = after("structured-to-memref", source)
    assert "offset: [19], sizes: [4, 4], strides: [8, 1] : memref<*xf32>" in lowered
    assert "tts." not in lowered and "alloc" not in lowered
    want = np.where((ROWS < 3) & (COLUMNS < 2), 19 + 8 * ROWS + COLUMNS, -1) * (COLUMNS < 3)
    np.testing.assert_array_equal(run(source), want)


@pytest.mark.parametrize(
    ("lists", "want"),
    [
        (("10, 1", "20, 2", "0, 5"), 20 + 10 * ROWS + (2 + COLUMNS) % 5),  # Padded rows.
        (("20, 3", "0, 6", "0, 9"), 20 * ROWS + (2 + COLUMNS) % 3 * 3),  # A column stride.
        (("10, 1", "10, 1", "%n, 0"), (1 + ROWS) % 2 * 10 + 1 + COLUMNS),  # More than one wrap.
    ],
)
def test_wraparound_with_a_mask(lists, want):
    source = kernel(make("%p", "%x", *lists), load("%v", "%p", ": 3, 3"), store("%dense", "%v"))
    np.testing.assert_array_equal(run(source, 20), np.where((ROWS < 3) & (COLUMNS < 3), want, -1))


def test_a_wrapped_store():
    source = kernel(
        make("%p"), load("%v", "%p"), make("%q", "%out", "4, 1", "0, 3", "0, 4"), store("%q", "%v", ": 4, 2")
    )
    np.testing.assert_array_equal(run(source), np.roll((8 * ROWS + COLUMNS) * (COLUMNS < 2), 3, 1))


def test_indexed_rows():
    source = kernel(
        "%i = tt.make_range {start = 0 : i32, end = 4 : i32} : tensor<4xi32>",
        "%rows = arith.muli %i, %i : tensor<4xi32>",
        "%p = tts.make_gather_scatter_tptr %x to sizes: [4, 4] gather_scatter_dim: 0 gather_scatter_offset: %rows,"
        f" strides: [10, 2], offsets: [0, 1] : tensor<4xi32> <f32> to {BLOCK}",
        load("%v", "%p"),
        store("%dense", "%v"),
    )
    np.testing.assert_array_equal(run(source), ROWS**2 * 10 + 1 + 2 * COLUMNS)


@pytest.mark.parametrize("shape", ["0, 0", "0, 3"])
def test_a_loop_that_swaps_its_pointers(shape):
    source = kernel(
        make("%a"),
        make("%b", strides="20, 1", offsets="100, 0", shape=shape),
        f"%zero = arith.constant dense<0.0> : {VALUES}",
        "%r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b, %sum = %zero)",
        f"-> ({BLOCK}, {BLOCK}, {VALUES}) {{",
        load("%v", "%p"),
        f"%next = arith.addf %sum, %v : {VALUES}",
        f"scf.yield %q, %p, %next : {BLOCK}, {BLOCK}, {VALUES} }}",
        store("%dense", "%r#2"),
    )
    second = 100 + 20 * ROWS + (COLUMNS if shape == "0, 0" else COLUMNS % 3)
    np.testing.assert_array_equal(run(source, 3), 2 * (8 * ROWS + COLUMNS) + second)
    assert (
        "-> (tensor<4x4xf32>, memref<4x4xf32, strided<[?, ?], offset: ?>>" in after("structured-to-memref", source)
    ) == (shape == "0, 0")


def test_pointers_through_a_branch_and_a_while_loop():
    source = kernel(
        make("%a"),
        make("%b", offsets="50, 0"),
        "%test = arith.cmpi eq, %n, %c0 : index",
        f"%p = scf.if %test -> ({BLOCK}) {{ scf.yield %a : {BLOCK} }} else {{ scf.yield %b : {BLOCK} }}",
        f"%r:2 = scf.while (%q = %p, %i = %c1) : ({BLOCK}, index) -> ({BLOCK}, index) {{",
        f"%more = arith.cmpi slt, %i, %n : index\n scf.condition(%more) %q, %i : {BLOCK}, index",
        f"}} do {{ ^bb0(%q: {BLOCK}, %i: index):",
        make("%c", offsets="%i, 0"),
        f"%j = arith.addi %i, %c1 : index\n scf.yield %c, %j : {BLOCK}, index }}",
        load("%v", "%r#0"),
        store("%dense", "%v"),
    )
    assert [run(source, n)[1, 1] for n in (0, 1, 5)] == [9, 59, 13]


def masked_copy(mask, offsets="%at = arith.addi %i, %zeros : tensor<8xi32>"):
    pointers = "tensor<8x!tt.ptr<f32>>"
    return f"""tt.func @k(%x: !tt.ptr<f32>, %out: !tt.ptr<f32>, %n: index) {{
      %i = tt.make_range {{start = 0 : i32, end = 8 : i32}} : tensor<8xi32>
      %zeros = arith.constant dense<0> : tensor<8xi32>
      %other = arith.constant dense<-1.0> : tensor<8xf32>
      %m = arith.index_cast %n : index to i32
      %ns = tt.splat %m : i32 -> tensor<8xi32>
      %less = arith.subi %i, %ns : tensor<8xi32>
      {offsets}
      {mask}
      %xs = tt.splat %x : !tt.ptr<f32> -> {pointers}
      %p = tt.addptr %xs, %at : {pointers}, tensor<8xi32>
      %v = tt.load %p, %mask, %other : {pointers}
      %outs = tt.splat %out : !tt.ptr<f32> -> {pointers}
      %q = tt.addptr %outs, %i : {pointers}, tensor<8xi32>
      tt.store %q, %v : {pointers}
      tt.return }}"""


I = np.arange(8)  # noqa: E741
ALL = "%mask = arith.constant dense<true> : tensor<8xi1>"


@pytest.mark.parametrize(
    ("mask", "live"),
    [
        ("%mask = arith.cmpi slt, %i, %ns : tensor<8xi32>", I < 3),
        ("%mask = arith.cmpi sge, %less, %zeros : tensor<8xi32>", I >= 3),
        ("%mask = arith.cmpi ult, %less, %ns : tensor<8xi32>", (I >= 3) & (I < 6)),
        ("%c = arith.cmpi ne, %m, %m : i32\n %mask = tt.splat %c : i1 -> tensor<8xi1>", I < 0),
        (
            "%one = tt.make_range {start = 5 : i32, end = 6 : i32} : tensor<1xi32>\n"
            "%end = tt.splat %m : i32 -> tensor<1xi32>\n %c = arith.cmpi slt, %one, %end : tensor<1xi32>\n"
            "%mask = tt.broadcast %c : tensor<1xi1> -> tensor<8xi1>",
            I < 0,
        ),
    ],
)
def test_masks_keep_their_meaning(mask, live):
    got = run(after("triton-to-structured", masked_copy(mask)), 3, 8)
    np.testing.assert_array_equal(got.ravel(), np.where(live, I, -1))


def test_offsets_that_overflow_are_reported_or_kept():
    source = masked_copy(ALL, "%a = arith.addi %i, %ns : tensor<8xi32>\n %at = arith.addi %a, %ns : tensor<8xi32>")
    source = source.replace("%n: index", "%m: i32").replace("%m = arith.index_cast %n : index to i32", "")
    exact = after("triton-to-structured{assume-in-range=false}", source)
    assert run(exact, -(2**31), 8).ravel().tolist() == I.tolist()
    with pytest.raises(lowtide.Error, match="may overflow"):
        run(after("triton-to-structured", source), -(2**31), 8)


BLOCK_POINTERS = """
tt.func @k(%x: !tt.ptr<f32>, %out: !tt.ptr<f32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %back = arith.constant -1 : i32
  %one = arith.constant 1 : i64
  %four = arith.constant 4 : i64
  %three = arith.constant 3 : i64
  %p = tt.make_tensor_ptr %x, [%three, %three], [%one, %four], [%zero, %zero] {order = array<i32: 0, 1>}
    : <tensor<4x4xf32>>
  %moved = scf.for %i = %c0 to %n step %c1 iter_args(%q = %p) -> (!tt.ptr<tensor<4x4xf32>>) {
    %next = tt.advance %q, [%zero, %back] : <tensor<4x4xf32>>
    scf.yield %next : !tt.ptr<tensor<4x4xf32>>
  }
  %v = tt.load %moved {boundaryCheck = array<i32: 0, 1>, padding = 2 : i32} : !tt.ptr<tensor<4x4xf32>>
  %o = tt.make_tensor_ptr %out, [%four, %four], [%four, %one], [%zero, %zero] {order = array<i32: 1, 0>}
    : <tensor<4x4xf32>>
  tt.store %o, %v : !tt.ptr<tensor<4x4xf32>>
  tt.return
}"""


def test_block_pointers_in_any_order_with_both_boundaries():
    want = np.where((ROWS < 3) & (COLUMNS >= 2), ROWS + 4 * (COLUMNS - 2), np.nan)
    for source in (BLOCK_POINTERS, after("triton-to-structured", BLOCK_POINTERS)):
        np.testing.assert_array_equal(run(source, 2), want)


@needs_mlir
def test_a_load_keeps_its_value_for_upstream_bufferization():
    lowered = after("triton-to-linalg-experimental", masked_copy(ALL))
    assert "(%arg0: memref<*xf32>, %arg1: memref<*xf32>, %arg2: index, %arg3: i32," in lowered
    freed = mlir_opt(lowered, "--one-shot-bufferize", "--buffer-deallocation-pipeline")
    assert freed.count("memref.alloc") == freed.count("memref.dealloc") == 1


def upstream(name):
    path = Path(__file__).parents[4] / "shared/upstream/triton-shared/from-tt" / name
    return path.read_text() if path.exists() else pytest.skip("the upstream tests are not at hand")


@pytest.mark.parametrize("passes", ["", "triton-to-structured,structured-to-memref"])
def test_upstream_matmul_with_loops_masks_and_wraparound(passes):
    from ml_dtypes import bfloat16

    m, n, k = 150, 70, 128
    a, b = (np.random.default_rng(0).integers(-2, 3, shape).astype(bfloat16) for shape in ((256, k), (k, 256)))
    c = np.zeros((m, n), bfloat16)
    (matmul,) = lowtide.compile(after(passes, upstream("kernel-03-matrix-multiplication.mlir"))).functions.values()
    matmul[2](a, b, c, m, n, k, k, 1, 256, 1, n, 1)
    np.testing.assert_array_equal(c.astype(float), a[:m].astype(float) @ b[:, :n].astype(float))


@pytest.mark.parametrize("passes", ["", "triton-to-structured,structured-to-memref"])
def test_upstream_wraparound(passes):
    (wrap,) = lowtide.compile(after(passes, upstream("wraparound_side_by_side.mlir"))).functions.values()
    out = np.zeros((8, 8), np.float32)
    wrap[1](X, out, 8, 7, 10, 1, 8, 1)
    want = np.zeros((8, 8))
    for step in range(2):
        want[:4, 4 * step : 4 * step + 4] = np.where(ROWS < 2, (2 + ROWS + 4 * step) * 10 + (6 + COLUMNS) % 7, -99)
    np.testing.assert_array_equal(out, want)


EXPORTED = """
tt.func @k(%x: !tt.ptr<f32>, %out: !tt.ptr<f32>, %n: index) {
  MAKE
  %id = tt.get_program_id y : i32
  %shift = arith.sitofp %id : i32 to f32
  %shifts = tt.splat %shift : f32 -> tensor<4x4xf32>
  %product = tt.dot %v, %v, %shifts : tensor<4x4xf32> * tensor<4x4xf32> -> tensor<4x4xf32>
  %sums = "tt.scan"(%product) <{axis = 1 : i32, reverse = true}> ({
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    tt.scan.return %c : f32
  }) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %tops = "tt.reduce"(%v) <{axis = 0 : i32}> ({
  ^bb0(%a: f32, %b: f32):
    %c = arith.maxnumf %a, %b : f32
    tt.reduce.return %c : f32
  }) : (tensor<4x4xf32>) -> tensor<4xf32>
  %row = tt.expand_dims %tops {axis = 0 : i32} : tensor<4xf32> -> tensor<1x4xf32>
  %rows = tt.broadcast %row : tensor<1x4xf32> -> tensor<4x4xf32>
  %r = arith.subf %sums, %rows : tensor<4x4xf32>
  STORE
  tt.return
}"""


@needs_mlir
def test_exported_ir_computes_the_same_when_mlir_bufferizes_it():
    """The store to `%p` comes between the load and its uses."""
    start = [make("%p"), "%other = arith.constant -1.0 : f32", load("%v", "%p", ": 3, 4")]
    start += [f"%zeros = arith.constant dense<0.0> : {VALUES}", store("%p", "%zeros")]
    source = EXPORTED.replace("MAKE", "\n".join(start))
    source = source.replace("STORE", make("%q", "%out", "4, 1") + "\n" + store("%q", "%r"))
    exported = after("triton-to-linalg-experimental", source).replace("memref<*x", "memref<?x")
    steps = "--convert-elementwise-to-linalg", "--one-shot-bufferize"
    steps += "--convert-linalg-to-loops", "--expand-strided-metadata", "--canonicalize"
    out, v = np.zeros(16, np.float32), np.where(ROWS < 3, 8 * ROWS + COLUMNS, -1)
    lowtide.compile(mlir_opt(exported, *steps)).k(X.copy(), out, 0, 1, 9, 1, 0, 5, 0)
    np.testing.assert_array_equal(out.reshape(4, 4), (v @ v + 5)[:, ::-1].cumsum(1)[:, ::-1] - v.max(0))
