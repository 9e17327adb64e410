// RUN: lowtide-opt --parallel-to-llvm %s | filecheck %s

// The loop's body moves into a function of its own, which the thread pool is given.
// CHECK: func.func private @f.task0
// CHECK: scf.for
// CHECK: ptr.store %{{.*}} : f32
// CHECK-NOT: rt.parallel
// CHECK: %[[TASK:.*]] = llvm.mlir.addressof @f.task0
// CHECK: llvm.call @lowtide_parallel(%{{.*}}, %[[TASK]],
// CHECK-NOT: rt.parallel
func.func @f(%p: !ptr.ptr<#ptr.generic_space>, %n: index, %work: index, %x: f32) {
  rt.parallel %n work %work {
  ^bb0(%i: index):
    %q = ptr.ptr_add %p, %i : !ptr.ptr<#ptr.generic_space>, index
    ptr.store %x, %q : f32, !ptr.ptr<#ptr.generic_space>
    rt.yield
  }
  return
}
