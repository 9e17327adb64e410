// RUN: lowtide-opt --canonicalize %s | filecheck %s

// A step of whole elements moves from the pointer into the subscript.
// CHECK-LABEL: @whole_elements
// CHECK-NOT: llvm.getelementptr
// CHECK: %[[BASE:.*]] = "polygeist.pointer2memref"(%arg0)
// CHECK: %[[STEP:.*]] = arith.muli %{{.*}}, %c2
// CHECK: %[[AT:.*]] = arith.addi %[[STEP]], %arg2
// CHECK: memref.load %[[BASE]][%[[AT]]]
func.func @whole_elements(%p: !llvm.ptr, %i: i64, %j: index) -> f32 {
  %q = llvm.getelementptr %p[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f64
  %m = "polygeist.pointer2memref"(%q) : (!llvm.ptr) -> memref<?xf32>
  %x = memref.load %m[%j] : memref<?xf32>
  return %x : f32
}

// A step in bytes may end inside an element, so it stays.
// CHECK-LABEL: @bytes
// CHECK: %[[MOVED:.*]] = llvm.getelementptr %arg0[%arg1]
// CHECK: "polygeist.pointer2memref"(%[[MOVED]])
func.func @bytes(%p: !llvm.ptr, %i: i64, %j: index) -> f32 {
  %q = llvm.getelementptr %p[%i] : (!llvm.ptr, i64) -> !llvm.ptr, i8
  %m = "polygeist.pointer2memref"(%q) : (!llvm.ptr) -> memref<?xf32>
  %x = memref.load %m[%j] : memref<?xf32>
  return %x : f32
}

// CHECK-LABEL: @round_trip
// CHECK-NEXT: return %arg0
func.func @round_trip(%m: memref<?xf32>) -> memref<?xf32> {
  %p = "polygeist.memref2pointer"(%m) : (memref<?xf32>) -> !llvm.ptr
  %n = "polygeist.pointer2memref"(%p) : (!llvm.ptr) -> memref<?xf32>
  return %n : memref<?xf32>
}
