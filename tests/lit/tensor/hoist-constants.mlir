// RUN: lowtide-opt --generalize --constants-to-arguments --form-plain-dispatches --hoist-constants %s | filecheck %s

// The exponential reads only a constant, so it moves to the function that runs at compile time.
// CHECK: @f(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>)
// CHECK-NOT: math.exp
// CHECK: arith.addf
// CHECK-NOT: math.exp
// CHECK: @lowtide.prepare(%arg0: tensor<4xf32>)
// CHECK: math.exp
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %e = tensor.empty() : tensor<4xf32>
  %y = linalg.exp ins(%w : tensor<4xf32>) outs(%e : tensor<4xf32>) -> tensor<4xf32>
  %z = linalg.add ins(%x, %y : tensor<4xf32>, tensor<4xf32>) outs(%e : tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}
