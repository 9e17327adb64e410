// RUN: lowtide-opt --lift-cf-to-scf --canonicalize %s | filecheck %s

// The store that an early return skips ends up under the condition.
// CHECK-NOT: cf.cond_br
// CHECK: scf.if %arg0 {
// CHECK-NEXT: memref.store
func.func @early_return(%go: i1, %x: f32, %m: memref<f32>) {
  cf.cond_br %go, ^work, ^leave
^leave:
  return
^work:
  memref.store %x, %m[] : memref<f32>
  return
}
