// RUN: lowtide-opt --fold-pointers --optimise-nests %s | filecheck %s
// RUN: lowtide-opt --optimise-nests %s | filecheck %s --check-prefix=UNFOLDED

// for (j = 0; j < 512; j++) for (i = 0; i < 512; i++) a[i][j] = x;
// The original stays. The new loops run along the rows, in vectors and on threads, behind a gate.

// CHECK:      func.func @columns(
// CHECK:      func.func @columns.gate(
// CHECK:        rt.assert
// CHECK:      func.func @columns.optimised(
// CHECK:        rt.parallel
// CHECK:        scf.for
// CHECK:        simd.map
// CHECK:        ptr.store

// The model reads no GEPs, so without the folds it finds no array.

// UNFOLDED:     func.func @columns(
// UNFOLDED-NOT: func.func
func.func @columns(%a: !llvm.ptr, %x: f32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %size = arith.constant 512 : i64
  %columns = scf.while (%j = %zero) : (i64) -> i64 {
    %more = arith.cmpi slt, %j, %size : i64
    scf.condition(%more) %j : i64
  } do {
  ^bb0(%j: i64):
    %rows = scf.while (%i = %zero) : (i64) -> i64 {
      %more = arith.cmpi slt, %i, %size : i64
      scf.condition(%more) %i : i64
    } do {
    ^bb0(%i: i64):
      %row = llvm.getelementptr %a[%i] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<512 x f32>
      %element = llvm.getelementptr %row[%j] : (!llvm.ptr, i64) -> !llvm.ptr, f32
      %view = "polygeist.pointer2memref"(%element) : (!llvm.ptr) -> memref<?xf32>
      memref.store %x, %view[%c0] : memref<?xf32>
      %below = arith.addi %i, %one overflow<nsw> : i64
      scf.yield %below : i64
    }
    %right = arith.addi %j, %one overflow<nsw> : i64
    scf.yield %right : i64
  }
  return
}
