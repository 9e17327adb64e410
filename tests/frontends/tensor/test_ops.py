"""Each kind of op, against NumPy or against what MLIR says that it means."""

import platform

import ml_dtypes
import numpy as np
import pytest
from linalg_text import TYPES, Program, listed, small
from support import assert_same, randn
from tools import mlir_opt, needs_mlir

import lowtide
from lowtide import opt

RANDOM = np.random.default_rng(0)


def call(text, *arguments):
    return lowtide.compile(text).main(*arguments)


# The shapes of the inputs and then the output; `z` is a scalar.
NAMED = """
    dot 9 9 | matvec 5x9 9 5 | vecmat 9 9x5 5 | matmul 7x9 9x20 7x20 | batch_matmul 2x7x9 2x9x5 2x7x5
    batch_matvec 2x5x9 2x9 2x5 | batch_vecmat 2x9 2x9x5 2x5 | batch_reduce_matmul 3x4x5 3x5x6 4x6
    mmt4d 2x3x4x2 5x3x8x2 2x5x4x8 | batch_mmt4d 2x2x3x4x2 2x5x3x8x2 2x2x5x4x8
    quantized_matmul 7x9 9x5 z z 7x5 | quantized_batch_matmul 2x7x9 2x9x5 z z 2x7x5
    conv_1d 9 3 7 | conv_2d 9x8 3x2 7x7 | conv_3d 5x6x7 2x3x4 4x4x4
    conv_1d_ncw_fcw 2x3x9 4x3x2 2x4x4 | conv_1d_nwc_wcf 2x9x3 2x3x4 2x4x4
    conv_2d_nchw_fchw 2x3x9x9 5x3x2x3 2x5x4x3 | conv_2d_nhwc_hwcf 2x9x9x3 2x3x3x5 2x4x3x5
    conv_2d_nhwc_fhwc 2x9x9x3 5x2x3x3 2x4x3x5 | conv_2d_nchw_fchw_q 2x3x9x9 5x3x2x3 z z 2x5x4x3
    conv_2d_ngchw_fgchw 1x2x3x9x9 5x2x3x2x3 1x2x5x4x3 | conv_2d_ngchw_gfchw 1x2x3x9x9 2x5x3x2x3 1x2x5x4x3
    conv_2d_nhwgc_gfhwc 1x9x9x2x3 2x5x2x3x3 1x4x3x2x5
    conv_3d_ncdhw_fcdhw 1x2x9x9x9 5x2x2x3x1 1x5x4x3x5 | conv_3d_ndhwc_dhwcf 1x9x9x9x2 2x3x1x2x5 1x4x3x5x5
    depthwise_conv_1d_ncw_cw 2x5x9 5x2 2x5x4 | depthwise_conv_1d_nwc_wcm 2x9x5 2x5x3 2x4x5x3
    depthwise_conv_2d_nchw_chw 2x5x9x9 5x2x3 2x5x4x3 | depthwise_conv_2d_nhwc_hwc_q 2x9x9x5 2x3x5 z z 2x4x3x5
    depthwise_conv_3d_ndhwc_dhwcm 1x9x9x9x2 2x3x1x2x3 1x4x3x5x2x3
    pooling_nchw_max 2x5x9x9 2x3 2x5x4x3 | pooling_nhwc_min_unsigned 2x9x9x5 2x3 2x4x3x5
    pooling_ncw_sum 2x5x9 2 2x5x4 | pooling_ndhwc_max 1x9x9x9x5 2x3x1 1x4x3x5x5
    add 9 9 9 | sub 9 9 9 | mul 9 9 9 | max 9 9 9 | min 9 9 9 | copy 3x4 3x4 | square 9 9
"""


@needs_mlir
def test_named_ops_mean_what_mlir_expands_them_to():
    p, results = Program(), []
    for name, *shapes in map(str.split, NAMED.strip().replace("\n", "|").split("|")):
        if name == "dot":
            shapes.append("")
        element = "i32" if "z" in shapes or "unsigned" in name else "f32"
        *inputs, output = (
            p.op(np.int32(1), "arith.constant 1 : i32")
            if each == "z"
            else p.argument(small(RANDOM, [*map(int, filter(None, each.split("x")))], element))
            for each in shapes
        )
        for each, shape in zip(inputs, shapes):
            each.type = "i32" if shape == "z" else each.type
        rank = {"pool": len(inputs[-1].shape)}.get(name[:4]) or next((n for n in (1, 2, 3) if f"_{n}d_" in name), 0)
        steps = f"{{strides = dense<2> : vector<{rank}xi64>, dilations = dense<2> : vector<{rank}xi64>}}" * bool(rank)
        results.append(p.named(output.array, name, inputs, output, steps))
    expanded = p.run(*results, through=lambda text: mlir_opt(text, "--linalg-generalize-named-ops"))
    for got, want, result in zip(p.run(*results), expanded, results):
        assert_same(got, want)
        assert not np.array_equal(got, result.array)
    assert mlir_opt(opt.show(opt.parse(p.text(*results)))) == mlir_opt(p.text(*results))


def test_elementwise_named_ops():
    p = Program()
    x, y = (p.argument(np.abs(randn(3, 7, seed=n)) + 0.5) for n in range(2))
    unary = {"exp": np.exp, "log": np.log, "rsqrt": lambda v: v**-0.5, "reciprocal": np.reciprocal, "floor": np.floor}
    results = [p.named(function(x.array), name, [x], y) for name, function in unary.items()]
    results += [p.named(x.array**y.array, "powf", [x, y], y)]
    results += [p.named(x.array / y.array, "elementwise kind=#linalg.elementwise_kind<div>", [x, y], y)]
    results += [p.op(x.array - y.array, f"linalg.map {{ arith.subf }} {listed('ins', x, y)} {listed('outs', y)}")]
    start = p.fill(1, [3], "f32")
    total = f"linalg.reduce {{ arith.subf }} {listed('ins', x)} {listed('outs', start)} dimensions = [1]"
    results += [p.op(1 - x.array.sum(1), total)]
    results += [
        p.op(np.ones((3, 7), "f"), f"linalg.broadcast {listed('ins', start)} {listed('outs', y)} dimensions = [1]")
    ]
    for got, want in zip(p.run(*results), results):
        np.testing.assert_allclose(got, want.array, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("dynamic", [(), (5, 37)])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(axis, dynamic, path):
    p = Program(dynamic)
    x = p.argument(30 * randn(5, 37))
    x.array[1, 2], x.array[3, 4] = np.nan, -np.inf
    powers = np.exp(x.array - x.array.max(axis, keepdims=True))
    y = p.op(
        powers / powers.sum(axis, keepdims=True),
        f"linalg.softmax dimension({axis}) {listed('ins', x)} {listed('outs', x)} -> {{}}",
    )
    np.testing.assert_allclose(p.run(y)[0], y.array, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("element", ["f32", "f64", "bf16", "f16", "i8"])
@pytest.mark.parametrize("is_constant", [False, True])
def test_products_with_ragged_edges_and_several_blocks(element, is_constant, path):
    p, total = Program(), {"f64": "f64", "i8": "i32"}.get(element, "f32")
    x, w = (
        p.argument(small(RANDOM, (271, 2106), element)),
        [p.argument, p.constant][is_constant](small(RANDOM, (2106, 75), element)),
    )
    p.check(p.named(x.array.astype(float) @ w.array.astype(float), "matmul", [x, w], p.fill(0, (271, 75), total)))


@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_a_dynamic_product_at_many_sizes(element):
    p = Program({3, 4, 5})
    x, w = p.argument(small(RANDOM, (3, 4), element)), p.argument(small(RANDOM, (4, 5), element))
    function = lowtide.compile(p.text(p.named(np.zeros((3, 5)), "matmul", [x, w], p.fill(0, (3, 5), "f32")))).main
    for m, k, n in [(0, 3, 3), (3, 0, 3), (3, 3, 0), (1, 1, 1), (7, 1025, 65), (300, 2049, 17)]:
        a, b = small(RANDOM, (m, k), element), small(RANDOM, (k, n), element)
        np.testing.assert_array_equal(function(a, b, m, n), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("dynamic", [(), (100_003,)])
def test_long_reductions_with_few_results(dynamic):
    p = Program(dynamic)
    x, add = p.argument(small(RANDOM, (100_003, 5))), "%r = arith.addf %a, %out : f32"
    p.check(
        p.generic(x.array.sum() + 1, "ij", [(x, "i, j")], (p.fill(1, [], "f32"), ""), add),
        p.generic(x.array.sum(0) + 1, "ij", [(x, "i, j")], (p.fill(1, [5], "f32"), "j"), add),
        p.generic(x.array.max(), "ij", [(x, "i, j")], (p.fill(-9, [], "f32"), ""), add.replace("addf", "maximumf")),
    )


def test_narrow_sums_accumulate_in_f32():
    p = Program()
    x, w = p.argument(np.ones((3, 2048), "float16")), p.argument(np.full((2048, 40), 0.01, "float16"))
    p.check(p.named(x.array.astype(float) @ w.array.astype(float), "matmul", [x, w], p.fill(0, (3, 40), "f16")))


def test_each_narrow_op_rounds(path):
    p = Program()
    x, y = (p.argument(randn(100, dtype=ml_dtypes.bfloat16, seed=n)) for n in range(2))
    product = p.op(x.array * y.array, f"arith.mulf {x.name}, {y.name} : {{}}")
    p.check(p.op(product.array + x.array, f"arith.addf {product.name}, {x.name} : {{}}"))


def test_a_copy_through_a_map_that_wraps(path):
    p = Program()
    x = p.argument(np.arange(6, dtype="f"))
    p.check(
        p.generic(
            np.roll(x.array, 3), ["d"], [(x, "(d + 3) mod 6")], (p.empty([6], "f32"), "d"), "%r = math.absf %a : f32"
        )
    )


def test_extracting_backwards_from_a_dynamic_slice(path):
    text = """func.func @main(%x: tensor<4x4xf32>, %n: index) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %part = tensor.extract_slice %x[0, 0] [%n, 2] [1, 1] : tensor<4x4xf32> to tensor<?x2xf32>
      %y = tensor.generate %n { ^bb0(%i: index):
        %last = arith.subi %n, %c1 : index
        %j = arith.subi %last, %i : index
        %e = tensor.extract %part[%j, %c0] : tensor<?x2xf32>
        tensor.yield %e : f32
      } : tensor<?xf32>
      return %y : tensor<?xf32> }"""
    assert call(text, np.arange(16, dtype="f").reshape(4, 4), 4).tolist() == [12, 8, 4, 0]


def test_scaling_the_tail_of_a_dynamic_tensor(path):
    p = Program({4, 2})
    x = p.argument(np.arange(4, dtype="f"))
    tail = p.op(x.array[2:], f"tensor.extract_slice {x.name}[2] [{p.size(2)}] [1] : {x.type} to {{}}")
    assert p.run(p.named(tail.array, "mul", [tail, p.fill(3, [2], "f32")], tail))[0].tolist() == [6, 9]


def test_an_output_that_is_written_several_times_over():
    p = Program()
    x, start = p.argument(small(RANDOM, (3, 4))), p.argument(small(RANDOM, 7))
    want = start.array + np.bincount(np.add.outer(range(3), range(4)).ravel(), x.array.ravel(), 7)
    p.check(p.generic(want, "ij", [(x, "i, j")], (start, "i + j"), "%r = arith.addf %a, %out : f32"))


def test_a_body_with_loops_and_branches(path):
    p = Program()
    x, zero, one = p.argument(np.arange(40, dtype="i4") % 7), p.scalar(0, "i32"), p.scalar(1, "i32")
    body = f"""%r = scf.for %k = {zero} to %a step {one} iter_args(%t = {one}) -> i32 : i32 {{
      %is_small = arith.cmpi slt, %t, %a : i32
      %u = scf.if %is_small -> i32 {{ %v = arith.muli %t, %a : i32 scf.yield %v : i32 }}
           else {{ %v = arith.addi %t, %k : i32 scf.yield %v : i32 }}
      scf.yield %u : i32 }}"""
    want = [n + sum(range(1, n)) if n > 1 else 1 for n in x.array]
    p.check(p.generic(want, "i", [(x, "i")], (p.empty([40], "i32"), "i"), body))


def test_pack_and_unpack_with_padding():
    p = Program({5})
    x, tiles = (
        p.argument(small(RANDOM, (5, 7))),
        "outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 4]",
    )
    want = np.pad(x.array, [(0, 1), (0, 1)], constant_values=9).reshape(3, 2, 2, 4).transpose(2, 0, 1, 3)
    padding, into = f"padding_value({p.scalar(9, 'f32')} : f32)", p.empty(want.shape, "f32").name
    packed = p.op(want, f"linalg.pack {x.name} {padding} {tiles} into {into} : {x.type} -> {{}}")
    p.check(
        packed,
        p.op(
            x.array, f"linalg.unpack {packed.name} {tiles} into {p.empty(x.shape, 'f32').name} : {packed.type} -> {{}}"
        ),
    )


def test_gather_and_scatter():
    p = Program()
    x, at = p.argument(small(RANDOM, (4, 5))), p.argument(np.array([[3], [0]]))
    rows = p.op(
        x.array[[3, 0], None], f"tensor.gather {x.name}[{at.name}] gather_dims([0]) : ({x.type}, {at.type}) -> {{}}"
    )
    zeros, types = p.fill(0, x.shape, "f32"), f"({rows.type}, {x.type}, {at.type}) -> {{}}"
    want = x.array * np.array([1, 0, 0, 1], "f")[:, None]
    p.check(
        rows, p.op(want, f"tensor.scatter {rows.name} into {zeros.name}[{at.name}] scatter_dims([0]) unique : {types}")
    )


def test_rounded_divisions_and_powers():
    p = Program()
    x, y = p.argument(np.array([7, -7, 7, -7, 6, 0], "i4")), p.argument(np.array([2, 2, -2, -2, 3, 5], "i4"))
    f, (a, b) = p.argument(np.array([2, 4, 0.5, -2, 3, np.inf], "f")), (x.array, y.array)
    p.check(
        p.op(a // b, f"arith.floordivsi {x.name}, {y.name} : {{}}"),
        p.op(-(-a // b), f"arith.ceildivsi {x.name}, {y.name} : {{}}"),
        p.op(np.array([49, 49, 0, 0, 216, 0], "i4"), f"math.ipowi {x.name}, {y.name} : {{}}"),
        p.op((f.array**b).astype("f"), f"math.fpowi {f.name}, {y.name} : {{}}, {y.type}"),
        p.op(np.isfinite(f.array), f"math.isfinite {f.name} : {f.type}"),
    )


def test_a_float_in_hex_in_a_list_is_its_bits():
    text = """func.func @main() -> tensor<2xf32> {
      %c = arith.constant dense<[0xFF800000, 1.0]> : tensor<2xf32>
      return %c : tensor<2xf32> }"""
    assert call(text).tolist() == [-np.inf, 1]


def test_linalg_on_memrefs():
    text = """func.func @main(%a: memref<?x3xf32>, %b: memref<3xf32>, %c: memref<?xf32>) {
      linalg.matvec ins(%a, %b : memref<?x3xf32>, memref<3xf32>) outs(%c : memref<?xf32>)
      return }"""
    call(text, a := small(RANDOM, (4, 3)), b := small(RANDOM, 3), c := np.ones(4, "f"))
    np.testing.assert_array_equal(c, a @ b + 1)


def test_a_constant_keeps_the_sign_of_its_zero():
    main = lowtide.compile("""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %zero = arith.constant dense<-0.0> : tensor<2xf32>
      %y = arith.divf %x, %zero : tensor<2xf32>
      return %y : tensor<2xf32> }""").main
    assert main(np.float32([1, -1])).tolist() == [-np.inf, np.inf]


def test_each_narrow_sum_of_a_reduction_is_rounded_once():
    main = lowtide.compile("""func.func @main(%x: tensor<3000x8xf16>) -> (tensor<8xf16>, tensor<8xf16>) {
      %zero = arith.constant dense<0.0> : tensor<8xf16>
      %a, %b = linalg.reduce ins(%x, %x : tensor<3000x8xf16>, tensor<3000x8xf16>)
          outs(%zero, %zero : tensor<8xf16>, tensor<8xf16>) dimensions = [0] (%p: f16, %q: f16, %s: f16, %t: f16) {
        %sum = arith.addf %p, %s : f16
        %top = arith.maximumf %q, %t : f16
        linalg.yield %sum, %top : f16, f16 }
      return %a, %b : tensor<8xf16>, tensor<8xf16> }""").main
    assert [each.tolist() for each in main(np.ones((3000, 8), np.float16))] == [[3000] * 8, [1] * 8]


@pytest.mark.parametrize("cpu", [cpu for cpu in ("", "x86-64-v2") if not cpu or platform.machine() == "x86_64"])
def test_the_padding_of_a_convolution_is_as_long_as_its_channels(cpu, monkeypatch):
    """The shorter convolution shares the module, and must not decide how many zeros there are."""
    monkeypatch.setenv("LOWTIDE_TARGET", cpu)
    p, results = Program(), []
    for channels in (9000, 32):
        x, weights = p.argument(np.ones((1, 3, 3, channels))), p.argument(np.ones((3, 3, channels, 2)))
        region = f"{{ ^bb0(%a: index, %b: index, %c: index, %d: index): tensor.yield {p.scalar(0, 'f64')} : f64 }}"
        text = f"tensor.pad {x.name} low[0, 1, 1, 0] high[0, 1, 1, 0] {region} : {x.type} to {{}}"
        padded = p.op(np.zeros((1, 5, 5, channels)), text)
        want = np.broadcast_to(channels * np.outer([2, 3, 2], [2, 3, 2])[None, :, :, None], (1, 3, 3, 2))
        results.append(p.named(want, "conv_2d_nhwc_hwcf", [padded, weights], p.fill(0, want.shape, "f64")))
    p.check(*results)


@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize(("name", "sign"), [("maximumf", 1), ("minimumf", -1)])
def test_extremes_keep_nans_and_the_sign_of_zero(element, name, sign):
    rows = -np.arange(1.0, 71) * np.ones((6, 1))
    rows[1, 69], rows[2, 0], rows[3, 33], rows[4, 9], rows[5, 8:10] = np.nan, -np.nan, np.inf, -0.0, (0.0, -0.0)
    want = sign * np.array([-1, np.nan, np.nan, np.inf, -0.0, 0.0])
    p = Program()
    x, start = p.argument((sign * rows).astype(TYPES[element])), p.fill(-sign * 99, [6], element)
    (got,) = p.run(p.generic(want, "ij", [(x, "i, j")], (start, "i"), f"%r = arith.{name} %a, %out : {element}"))
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got[4:]) == np.signbit(want[4:])).all()
