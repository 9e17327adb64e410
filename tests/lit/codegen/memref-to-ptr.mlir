// RUN: lowtide-opt --plan-arena --memref-to-ptr --canonicalize %s | filecheck %s

// Element (2, 3) of rows of 10 floats is 92 bytes in.
// CHECK: %[[AT:.*]] = ptr.ptr_add %{{.*}}, %c92
// CHECK: ptr.store %arg0, %[[AT]]
func.func @f(%x: f32) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %m = memref.alloc() : memref<4x10xf32>
  memref.store %x, %m[%c2, %c3] : memref<4x10xf32>
  return
}
