// RUN: lowtide-opt --generalize --tie-shapes --check-shapes %s | filecheck %s

// Two dynamic operands of one loop are asserted to have the same length before it runs.
// CHECK: %[[SAME:.*]] = arith.cmpi eq
// CHECK: cf.assert %[[SAME]]
// CHECK: linalg.generic
func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.add ins(%a, %b : tensor<?xf32>, tensor<?xf32>) outs(%a : tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}
