// RUN: lowtide-opt --tile-attention --generalize --form-dispatches %s | filecheck %s --check-prefix=TILED
// RUN: lowtide-opt --generalize %s | filecheck %s --check-prefix=GENERAL

// The transpose is a view inside the one dispatch, and no tensor of scores exists.
// TILED-NOT: 100x300
// TILED: flow.dispatch.workgroups
// TILED: flow.attention
// TILED-NOT: flow.dispatch.workgroups
// TILED-NOT: 100x300

// GENERAL: tensor<2x100x300xf32>
// GENERAL: math.exp
func.func @f(%q: tensor<2x100x8xf32>, %keys: tensor<300x2x8xf32>) -> tensor<2x100x8xf32> {
  %e = tensor.empty() : tensor<2x300x8xf32>
  %k = linalg.transpose ins(%keys : tensor<300x2x8xf32>) outs(%e : tensor<2x300x8xf32>) permutation = [1, 0, 2]
  %out = tensor.empty() : tensor<2x100x8xf32>
  %y = tm_tensor.attention ins(%q, %k, %k : tensor<2x100x8xf32>, tensor<2x300x8xf32>, tensor<2x300x8xf32>)
    outs(%out : tensor<2x100x8xf32>) -> tensor<2x100x8xf32>
  return %y : tensor<2x100x8xf32>
}
