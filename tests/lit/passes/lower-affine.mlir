// RUN: lowtide-opt --lower-affine --canonicalize %s | filecheck %s

// CHECK-LABEL: @loop
// CHECK: scf.for %[[I:.*]] = %c1 to %arg1 step %c2
// CHECK: %[[AT:.*]] = arith.muli %[[I]], %c3
// CHECK: memref.store %arg2, %arg0[%[[AT]]]
func.func @loop(%m: memref<?xf32>, %n: index, %x: f32) {
  affine.for %i = 1 to %n step 2 {
    affine.store %x, %m[%i * 3] : memref<?xf32>
  }
  return
}

// Division rounds down, so -7 is -2 times 4, plus 1.
// CHECK-LABEL: @negative
// CHECK: return %c-2, %c1
func.func @negative() -> (index, index) {
  %x = arith.constant -7 : index
  %q = affine.apply affine_map<(d0) -> (d0 floordiv 4)>(%x)
  %r = affine.apply affine_map<(d0) -> (d0 mod 4)>(%x)
  return %q, %r : index, index
}
