// RUN: lowtide-opt --view-byte-offsets %s | filecheck %s

// A pitch in bytes may not be a whole number of floats, so it becomes the shift of a view.

// CHECK-LABEL: func.func @pitch
// CHECK-NOT:     llvm.getelementptr
// CHECK:         %[[BYTES:.*]] = "polygeist.pointer2memref"(%arg0) : (!llvm.ptr) -> memref<?xi8>
// CHECK:         %[[SHIFT:.*]] = arith.index_cast %arg1
// CHECK:         %[[ROW:.*]] = memref.view %[[BYTES]]{{ ?}}[%[[SHIFT]]]
// CHECK:         memref.load %[[ROW]][%arg2]
func.func @pitch(%image: !llvm.ptr, %pitch: i64, %j: index) -> f32 {
  %start = llvm.getelementptr %image[%pitch] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  %row = "polygeist.pointer2memref"(%start) : (!llvm.ptr) -> memref<?xf32>
  %x = memref.load %row[%j] : memref<?xf32>
  return %x : f32
}

// Whole elements are left to the folds.

// CHECK-LABEL: func.func @elements
// CHECK:         llvm.getelementptr
// CHECK-NOT:     memref.view
func.func @elements(%image: !llvm.ptr, %i: i64, %j: index) -> f32 {
  %start = llvm.getelementptr %image[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
  %row = "polygeist.pointer2memref"(%start) : (!llvm.ptr) -> memref<?xf32>
  %x = memref.load %row[%j] : memref<?xf32>
  return %x : f32
}
