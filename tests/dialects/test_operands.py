"""Operands are read by the names in their op's signature."""

import pytest

from lowtide import opt
from lowtide.dialects.spec import operand, optional, variadic

SOURCE = """func.func @f(%m: memref<4x4xf32>, %x: f32, %i: index, %j: index, %k: index) {
  scf.for %n = %i to %j step %k { memref.store %x, %m[%i, %j] : memref<4x4xf32> }
  return }"""


def test_names_give_the_operands():
    function, loop, store, *_ = opt.walk(opt.parse(SOURCE))
    m, x, i, j, k = function.regions[0].block.args
    assert [operand(loop, name) for name in ("lower", "upper", "step")] == [i, j, k]
    assert (operand(store, "value"), operand(store, "memref"), variadic(store, "indices")) == (x, m, (i, j))


def test_an_optional_operand_may_be_absent_or_belong_to_another_op_of_the_dialect():
    source = """tt.func @f(%p: !tt.ptr<f32>, %x: f32, %on: i1) {
      tt.store %p, %x : !tt.ptr<f32>
      tt.store %p, %x, %on : !tt.ptr<f32>
      tt.return }"""
    function, plain, masked, _ = opt.walk(opt.parse(source))
    assert (optional(plain, "mask"), optional(masked, "mask")) == (None, function.regions[0].block.args[2])
    assert optional(masked, "other") is None


@pytest.mark.parametrize("read", [operand, optional, variadic])
def test_a_misspelt_name_is_an_error(read):
    (store,) = opt.walk(opt.parse(SOURCE), "memref.store")
    with pytest.raises(ValueError, match="has no operand 'index'; it has value, memref, indices"):
        read(store, "index")
