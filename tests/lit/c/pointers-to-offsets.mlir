// RUN: lowtide-opt --pointers-to-offsets --fold-pointers %s | filecheck %s

// for (float *p = a; p < a + n; p++) *p = x;
// The loop carries a count of elements, its test compares integers, and the store is a subscript of the argument.

// CHECK-LABEL: func.func @fill
// CHECK:         scf.while {{.*}} : (i64) -> i64
// CHECK:           arith.cmpi slt
// CHECK:         ^bb0(%[[COUNT:.*]]: i64):
// CHECK-DAG:       %[[ARRAY:.*]] = "polygeist.pointer2memref"(%arg0)
// CHECK-DAG:       %[[INDEX:.*]] = arith.index_cast %[[COUNT]]
// CHECK:           memref.store %arg2, %[[ARRAY]][%[[INDEX]]]
// CHECK-NOT:     llvm.getelementptr
func.func @fill(%a: !llvm.ptr, %n: i64, %x: f32) {
  %c0 = arith.constant 0 : index
  %end = llvm.getelementptr %a[%n] : (!llvm.ptr, i64) -> !llvm.ptr, f32
  %last = scf.while (%p = %a) : (!llvm.ptr) -> !llvm.ptr {
    %more = llvm.icmp "ult" %p, %end : !llvm.ptr
    scf.condition(%more) %p : !llvm.ptr
  } do {
  ^bb0(%p: !llvm.ptr):
    %view = "polygeist.pointer2memref"(%p) : (!llvm.ptr) -> memref<?xf32>
    memref.store %x, %view[%c0] : memref<?xf32>
    %next = llvm.getelementptr %p[1] : (!llvm.ptr) -> !llvm.ptr, f32
    scf.yield %next : !llvm.ptr
  }
  return
}
