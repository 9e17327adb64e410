// RUN: lowtide-opt --generalize --form-dispatches %s | filecheck %s --check-prefix=FUSED
// RUN: lowtide-opt --generalize --form-plain-dispatches --outline-dispatches %s | filecheck %s --check-prefix=PLAIN
// RUN: lowtide-opt --generalize --form-dispatches --outline-dispatches --flow-to-memory %s | filecheck %s --check-prefix=LOOPS

// FUSED: flow.dispatch.workgroups
// FUSED: %[[INNER:.*]] = math.exp
// FUSED-NEXT: math.exp %[[INNER]]
// FUSED-NOT: flow.dispatch.workgroups

// Without fusion there are two dispatches, which are equal and so share one function.
// PLAIN: %[[FIRST:.*]] = flow.dispatch @[[CALLEE:[a-z_.0-9]+]]
// PLAIN: flow.dispatch @[[CALLEE]]{{.*}}(%[[FIRST]])

// LOOPS: rt.parallel
// LOOPS: simd.map
// LOOPS-COUNT-2: math.exp
// LOOPS-NOT: tensor<
func.func @f(%x: tensor<100000xf32>) -> tensor<100000xf32> {
  %e = tensor.empty() : tensor<100000xf32>
  %y = linalg.exp ins(%x : tensor<100000xf32>) outs(%e : tensor<100000xf32>) -> tensor<100000xf32>
  %z = linalg.exp ins(%y : tensor<100000xf32>) outs(%e : tensor<100000xf32>) -> tensor<100000xf32>
  return %z : tensor<100000xf32>
}
