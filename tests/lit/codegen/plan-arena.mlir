// RUN: lowtide-opt --plan-arena --canonicalize %s | filecheck %s

// The second buffer is live together with the first, so it lies after it. The third reuses the first's place.
// CHECK-NOT: memref.alloc
// CHECK: ptr.ptr_add %{{.*}}, %c256
// CHECK-NOT: ptr.ptr_add
func.func @f(%x: f32, %i: index) {
  %a = memref.alloc() : memref<64xf32>
  %b = memref.alloc() : memref<64xf32>
  memref.store %x, %a[%i] : memref<64xf32>
  memref.store %x, %b[%i] : memref<64xf32>
  %c = memref.alloc() : memref<64xf32>
  memref.store %x, %c[%i] : memref<64xf32>
  return
}
