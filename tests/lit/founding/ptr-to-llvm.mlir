// RUN: lowtide-opt --convert-ptr-to-llvm %s | filecheck %s

// An offset counts bytes, and an access is aligned to its element unless it says otherwise.
// CHECK-LABEL: @copy(%arg0: !llvm.ptr, %arg1: i64)
// CHECK: %[[AT:.*]] = llvm.getelementptr inbounds %arg0[%arg1] : (!llvm.ptr, i64) -> !llvm.ptr, i8
// CHECK: %[[X:.*]] = llvm.load %[[AT]] {alignment = 8 : i64}
// CHECK: llvm.store volatile %[[X]], %arg0 {alignment = 2 : i64}
func.func @copy(%p: !ptr.ptr<#ptr.generic_space>, %bytes: i64) {
  %q = ptr.ptr_add inbounds %p, %bytes : !ptr.ptr<#ptr.generic_space>, i64
  %x = ptr.load %q : !ptr.ptr<#ptr.generic_space> -> f64
  ptr.store volatile %x, %p alignment = 2 : f64, !ptr.ptr<#ptr.generic_space>
  return
}

// CHECK-LABEL: @size
// CHECK: %[[NULL:.*]] = llvm.mlir.zero
// CHECK: %[[NEXT:.*]] = llvm.getelementptr %[[NULL]][1] : (!llvm.ptr) -> !llvm.ptr, f32
// CHECK: llvm.ptrtoint %[[NEXT]]
func.func @size() -> i64 {
  %size = ptr.type_offset f32 : i64
  return %size : i64
}
