// RUN: lowtide-opt --plan-arena --memref-to-ptr --canonicalize --vectorize %s | filecheck %s

// A quotient is worth unrolling, and its two operands leave room for that.
// CHECK-LABEL: @few_live_values
// CHECK: arith.divf {{.*}} : vector<16xf64>
func.func @few_live_values(%n: index) {
  %m = memref.alloc() : memref<1000xf64>
  simd.map %n {
  ^bb0(%i: index):
    %x = memref.load %m[%i] : memref<1000xf64>
    %y = arith.mulf %x, %x : f64
    %z = arith.divf %x, %y : f64
    %w = arith.divf %z, %y : f64
    memref.store %w, %m[%i] : memref<1000xf64>
    simd.yield
  }
  return
}

// Nine values at once would spill, so the loop keeps to the narrowest vector.
// CHECK-LABEL: @many_live_values
// CHECK-NOT: vector<{{8|16}}xf64>
// CHECK: arith.divf {{.*}} : vector<4xf64>
func.func @many_live_values(%n: index) {
  %m = memref.alloc() : memref<1000xf64>
  simd.map %n {
  ^bb0(%i: index):
    %x1 = memref.load %m[%i] : memref<1000xf64>
    %x2 = arith.mulf %x1, %x1 : f64
    %x3 = arith.mulf %x2, %x1 : f64
    %x4 = arith.mulf %x3, %x1 : f64
    %x5 = arith.mulf %x4, %x1 : f64
    %x6 = arith.mulf %x5, %x1 : f64
    %x7 = arith.mulf %x6, %x1 : f64
    %x8 = arith.mulf %x7, %x1 : f64
    %x9 = arith.mulf %x8, %x1 : f64
    %s8 = arith.addf %x9, %x8 : f64
    %s7 = arith.addf %s8, %x7 : f64
    %s6 = arith.addf %s7, %x6 : f64
    %s5 = arith.addf %s6, %x5 : f64
    %s4 = arith.addf %s5, %x4 : f64
    %s3 = arith.addf %s4, %x3 : f64
    %s2 = arith.addf %s3, %x2 : f64
    %y = arith.divf %s2, %x1 : f64
    memref.store %y, %m[%i] : memref<1000xf64>
    simd.yield
  }
  return
}
