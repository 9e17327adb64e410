"""For four of the five founding passes, a user's program that needs it. The tests of C have the Polygeist folds."""

import ml_dtypes
import numpy as np
import pytest
from fuzz import Marks
from support import integers, jit_source, launch, randn

import lowtide
from lowtide import recording, text


class Changes(Marks):
    """Keeps the IR from before and after each pass."""

    def __init__(self):
        super().__init__()
        self.before, self.after, self._last = {}, {}, ""

    def before_pass(self, module, context):
        self._last = text.show(module)

    def after_pass(self, name, seconds, module, context):
        self.before.setdefault(name, self._last)
        self.after.setdefault(name, text.show(module))

    def emitted(self, seconds, assembly, library):
        pass

    def replaced(self, name, old, new):
        """Returns whether a pass removed all of some text, and brought in other text."""
        before, after = self.before[name], self.after[name]
        return old in before and old not in after and new not in before and new in after


@pytest.fixture
def changes(monkeypatch, fresh_caches):
    monkeypatch.setattr(recording, "listener", listener := Changes())
    return listener


def test_structured_to_memref_gives_a_linear_layer_a_pair_of_views(changes):
    kernel = jit_source("""
        def kernel(A, B, C, m, n):
            rows, columns = tl.program_id(0) * 32 + tl.arange(0, 32), tl.program_id(1) * 32 + tl.arange(0, 32)
            k = tl.arange(0, 16)
            a = tl.load(A + (rows % m)[:, None] * 16 + k[None, :])
            b = tl.load(B + k[:, None] + (columns % n)[None, :] * 16)
            inside = (rows[:, None] < m) & (columns[None, :] < n)
            tl.store(C + rows[:, None] * n + columns[None, :], tl.dot(a, b), mask=inside)
    """)
    a, b, c = integers(-3, 4, 50, 16, dtype="f"), integers(-3, 4, 41, 16, dtype="f"), np.zeros((50, 41), "f")
    launch(kernel, (2, 2), a, b, c, 50, 41)
    np.testing.assert_array_equal(c, a @ b.T)
    assert changes.replaced("structured-to-memref", "tts.make_tptr", "memref.reinterpret_cast")
    assert changes.after["structured-to-memref"].count("tensor.insert_slice") == 2


def test_tensor_ops_to_flow_takes_the_reshape_of_a_dynamic_batch(changes):
    program = lowtide.compile("""
        func.func @main(%x: tensor<?x2x3xf32>) -> tensor<?x6xf32> {
          %flat = tensor.collapse_shape %x [[0], [1, 2]] : tensor<?x2x3xf32> into tensor<?x6xf32>
          %y = arith.mulf %flat, %flat : tensor<?x6xf32>
          return %y : tensor<?x6xf32>
        }""")
    x = randn(5, 2, 3)
    np.testing.assert_array_equal(program.main(x), np.square(x).reshape(5, 6))
    assert changes.replaced("iree-flow-convert-linalg-tensor-ops", "tensor.collapse_shape", "flow.tensor.reshape")


def test_ptr_to_llvm_lowers_a_lookup_in_a_table(changes):
    kernel = jit_source("""
        def kernel(Table, Ids, Out):
            i = tl.arange(0, 64)
            tl.store(Out + i, tl.load(Table + tl.load(Ids + i)))
    """)
    table, ids, out = randn(100), integers(0, 100, 64), np.zeros(64, "f")
    launch(kernel, 1, table, ids, out)
    np.testing.assert_array_equal(out, table[ids])
    assert changes.replaced("convert-ptr-to-llvm", "ptr.gather", "llvm.intr.masked.gather")
    assert "ptr.ptr_add" in changes.before["convert-ptr-to-llvm"]
    assert "!ptr.ptr" not in changes.after["convert-ptr-to-llvm"]


def test_bf16_buffers_become_integers_in_a_residual_sum(changes):
    kernel = jit_source("""
        def kernel(X, Y):
            i = tl.arange(0, 64)
            tl.store(Y + i, tl.load(X + i) + tl.load(Y + i))
    """)
    x, y = randn(64, dtype=ml_dtypes.bfloat16), randn(64, dtype=ml_dtypes.bfloat16, seed=1)
    want = x + y
    launch(kernel, 1, x, y)
    np.testing.assert_array_equal(y.view(np.uint16), want.view(np.uint16))
    assert changes.replaced("narrow-float-buffers-to-integers", "memref<64xbf16", "memref<64xi16")
