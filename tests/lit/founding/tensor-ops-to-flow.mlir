// RUN: lowtide-opt --iree-flow-convert-linalg-tensor-ops %s | filecheck %s --check-prefix=BEFORE
// RUN: lowtide-opt --iree-flow-convert-linalg-tensor-ops=run-before-dispatch-region-formation=false %s | filecheck %s --check-prefix=AFTER

// Before dispatches are formed only the reshape changes, and afterwards only the fill does.
// BEFORE: linalg.fill
// BEFORE: %[[COUNT:.*]] = arith.muli %{{.*}}, %c4
// BEFORE: flow.tensor.reshape %{{.*}} -> tensor<?xf32>{%[[COUNT]]}
// AFTER: %[[FULL:.*]] = flow.tensor.splat %arg0 : tensor<?x4xf32>{%arg1}
// AFTER: tensor.collapse_shape %[[FULL]]
func.func @flat_fill(%x: f32, %n: index) -> tensor<?xf32> {
  %empty = tensor.empty(%n) : tensor<?x4xf32>
  %full = linalg.fill ins(%x : f32) outs(%empty : tensor<?x4xf32>) -> tensor<?x4xf32>
  %flat = tensor.collapse_shape %full [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  return %flat : tensor<?xf32>
}
