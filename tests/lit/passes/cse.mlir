// RUN: lowtide-opt --cse %s | filecheck %s

// Equal sums merge, but loads on either side of a store do not.
// CHECK: %[[SUM:.*]] = arith.addi
// CHECK-NOT: arith.addi
// CHECK: %[[OLD:.*]] = memref.load
// CHECK: memref.store %[[SUM]]
// CHECK: %[[NEW:.*]] = memref.load
// CHECK: return %[[SUM]], %[[OLD]], %[[NEW]]
func.func @f(%x: i32, %y: i32, %m: memref<i32>) -> (i32, i32, i32) {
  %a = arith.addi %x, %y : i32
  %old = memref.load %m[] : memref<i32>
  %b = arith.addi %x, %y : i32
  memref.store %b, %m[] : memref<i32>
  %new = memref.load %m[] : memref<i32>
  return %a, %old, %new : i32, i32, i32
}
