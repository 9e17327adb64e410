// RUN: lowtide-opt --plan-arena --memref-to-ptr --canonicalize --vectorize %s | filecheck %s --check-prefix=VECTOR
// RUN: lowtide-opt --lower-simd %s | filecheck %s --check-prefix=SCALAR

// Contiguous elements are loaded as whole vectors, and the last few under a mask.
// VECTOR-NOT: ptr.gather
// VECTOR: scf.for
// VECTOR: %[[X:.*]] = ptr.load {{.*}} -> vector<{{[0-9]+}}xf32>
// VECTOR: %[[Y:.*]] = arith.mulf %[[X]], %[[X]]
// VECTOR: ptr.store %[[Y]]
// VECTOR: ptr.masked_load
// VECTOR: ptr.masked_store

// SCALAR: scf.for %[[I:.*]] = %c0 to %arg0 step %c1
// SCALAR-NEXT: memref.load %{{.*}}[%[[I]]]
func.func @square(%n: index) {
  %m = memref.alloc() : memref<1000xf32>
  simd.map %n {
  ^bb0(%i: index):
    %x = memref.load %m[%i] : memref<1000xf32>
    %y = arith.mulf %x, %x : f32
    memref.store %y, %m[%i] : memref<1000xf32>
    simd.yield
  }
  return
}
