"""The engine gives exact products through each front end, for each instruction, and at the edges of every block."""

import platform

import numpy as np
import pytest
from linalg_text import Program
from support import assert_same, integers, jit_source, launch

import lowtide
from lowtide.codegen.matmul.instructions import BF16, FUSED, I8, I16, dot_instruction
from lowtide.dialects import types
from lowtide.runtime import host

CPUS = ["x86-64-v2", "x86-64-v3", "alderlake", "x86-64-v4", "znver4"]


@pytest.fixture(params=CPUS)
def cpu(request, monkeypatch):
    if not host.CPUS.get(platform.machine(), {}).get(request.param, {"another machine"}) <= host.target().features:
        pytest.skip(f"this CPU cannot run {request.param}")
    monkeypatch.setenv("LOWTIDE_TARGET", request.param)


def test_each_cpu_gets_its_own_instruction():
    def chosen(element, total):
        return [dot_instruction(host.named(each), element, element, total) for each in (*CPUS, "aarch64")]

    assert chosen(types.i8, types.i32) == [I16, I16, I8, I16, I8, FUSED]
    assert chosen(types.bf16, types.f32) == [FUSED] * 4 + [BF16, FUSED]


@pytest.mark.parametrize("right", ["argument", "transposed", "constant"])
def test_bytes_multiply_exactly_in_a_tensor_program(right, cpu):
    p = Program(dynamic=[13])
    x, w = integers(-128, 128, 13, 4400, dtype=np.int8), integers(-128, 128, 4400, 70, dtype=np.int8)
    x[0], x[1], w[:, 0], w[:, 1] = -128, 127, -128, 127
    given = p.constant(w) if right == "constant" else p.argument(w.T.copy() if right == "transposed" else w)
    body = "%x = arith.extsi %a : i8 to i32 %y = arith.extsi %b : i8 to i32"
    body += " %p = arith.muli %x, %y : i32 %r = arith.addi %out, %p : i32"
    inputs = [(p.argument(x), "i, k"), (given, "j, k" if right == "transposed" else "k, j")]
    p.check(p.generic(x.astype(np.int32) @ w + 3, "ijk", inputs, (p.fill(3, (13, 70), "i32"), "i, j"), body))


def test_bytes_multiply_exactly_in_a_kernel(cpu):
    kernel = jit_source("""
        def kernel(C, A, B):
            r, c = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
            a, b = tl.load(A + r * 32 + c), tl.load(B + r * 32 + c)
            tl.store(C + r * 32 + c, tl.dot(a, b) + tl.dot(tl.trans(a), tl.trans(b)))
    """)
    a, b = (integers(-128, 128, 32, 32, seed=n) for n in range(2))
    a[0], a[1], b[:, 0], b[:, 1] = -128, 127, -128, 127
    launch(kernel, 1, out := np.zeros_like(a), a.astype(np.int8), b.astype(np.int8))
    assert_same(out, a @ b + a.T @ b.T)


@pytest.mark.parametrize("layout", ["(d2, d1)", "(d1, d2)"])
def test_sizes_around_the_edges_of_blocks(layout, cpu):
    function = lowtide.compile(f"""
        !m = tensor<?x?xf32>
        func.func @main(%a: !m, %b: !m, %c: !m) -> !m {{
          %r = linalg.matmul indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>,
            affine_map<(d0, d1, d2) -> {layout}>,
            affine_map<(d0, d1, d2) -> (d0, d1)>] ins(%a, %b : !m, !m) outs(%c : !m) -> !m
          return %r : !m
        }}""").main
    for m, n, k in [(1, 1, 1), (3, 5, 0), (0, 4, 4), (7, 65, 1025), (257, 17, 2049), (515, 130, 33), (25, 600, 4100)]:
        a, b, c = (integers(-3, 4, *shape, dtype=np.float32) for shape in ((m, k), (k, n), (m, n)))
        np.testing.assert_array_equal(function(a, b if layout == "(d2, d1)" else b.T.copy(), c), a @ b + c)
