"""Tensor ops to `flow`."""

import pytest
from tools import after

BEFORE = "iree-flow-convert-linalg-tensor-ops"
AFTER = BEFORE + "{run-before-dispatch-region-formation=false}"
BODY = """
  %c0 = arith.constant 0 : index
  %x = arith.constant 2.0 : f32
  %t = "my.source"() : () -> tensor<?x4xf32>
  %m = "my.source"() : () -> memref<4xf32>
  %flat = tensor.collapse_shape %t [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  %filled = linalg.fill ins(%x : f32) outs(%t : tensor<?x4xf32>) -> tensor<?x4xf32>
  linalg.fill ins(%x : f32) outs(%m : memref<4xf32>)
  %splat = arith.constant dense<3> : tensor<4xi8>
  %lanes = arith.constant dense<3> : vector<4xi8>
  "my.sink"(%flat, %filled, %splat, %lanes) : (tensor<?xf32>, tensor<?x4xf32>, tensor<4xi8>, vector<4xi8>) -> ()
"""


def function(body):
    return f"func.func @f(%n: index, %c: i1) {{ {body} return }}"


def test_before_dispatches_are_formed_only_reshapes_change():
    converted = after(BEFORE, function(BODY))
    assert "arith.muli %dim, %c4" in converted
    assert "flow.tensor.reshape %0 : tensor<?x4xf32>{%dim} -> tensor<?xf32>{%2}" in converted
    assert "flow.tensor.splat" not in converted


def test_afterwards_only_fills_and_splats_of_tensors_do():
    converted = after(AFTER, function(BODY))
    assert "flow.tensor.splat %cst : tensor<?x4xf32>{%dim}" in converted
    assert "flow.tensor.splat %c3_i8 : tensor<4xi8>" in converted
    for kept in ("tensor.collapse_shape", "outs(%1 : memref<4xf32>)", "dense<3> : vector<4xi8>"):
        assert kept in converted


@pytest.mark.parametrize("passes", [BEFORE, AFTER, "iree-flow-convert-to-flow"])
def test_nothing_fires_inside_a_dispatch(passes):
    inner = f'%go = "my.source"() : () -> i1\n scf.if %go {{ {BODY} }}\n flow.return'
    dispatch = f"%r = flow.dispatch.workgroups[%n]() : () -> tensor<?xf32>{{%n}} = () {{ {inner} }}\n"
    converted = after(passes, function(dispatch))
    assert "flow.tensor" not in converted and "tensor.collapse_shape" in converted


@pytest.mark.parametrize("passes", [BEFORE, AFTER])
def test_chains_identities_and_sizes_fold_in_both_modes(passes):
    source = """func.func @f(%t: tensor<?x4xf32>, %n: index, %m: index) -> (tensor<?x4xf32>, tensor<?x4xf32>, index) {
      %c0 = arith.constant 0 : index
      %a = flow.tensor.reshape %t : tensor<?x4xf32>{%n} -> tensor<?xf32>{%m}
      %same = flow.tensor.reshape %a : tensor<?xf32>{%m} -> tensor<?x4xf32>{%n}
      %other = flow.tensor.reshape %a : tensor<?xf32>{%m} -> tensor<?x4xf32>{%m}
      %size = tensor.dim %a, %c0 : tensor<?xf32>
      return %same, %other, %size : tensor<?x4xf32>, tensor<?x4xf32>, index }"""
    lines = [line.strip() for line in after(passes, source).splitlines()[2:4]]
    assert lines[0] == "%0 = flow.tensor.reshape %arg0 : tensor<?x4xf32>{%arg1} -> tensor<?x4xf32>{%arg2}"
    assert lines[1].startswith("return %arg0, %0, %arg2")


@pytest.mark.parametrize(
    ("window", "converts"), [("[1, 0] [2, 4]", True), ("[1, 1] [1, 2]", True), ("[1, 1] [2, 2]", False)]
)
def test_only_contiguous_slices_convert(window, converts):
    part = f"tensor<{window[-5]}x{window[-2]}xf32>"
    source = f"""func.func @f(%t: tensor<4x4xf32>, %u: tensor<4x4xf32>) -> tensor<4x4xf32> {{
      %part = tensor.extract_slice %t{window} [1, 1] : tensor<4x4xf32> to {part}
      %r = tensor.insert_slice %part into %u{window} [1, 1] : {part} into tensor<4x4xf32>
      return %r : tensor<4x4xf32> }}"""
    converted = after("iree-flow-convert-to-flow", source)
    assert ("flow.tensor.slice" in converted, "flow.tensor.update" in converted) == (converts, converts)
