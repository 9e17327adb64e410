// RUN: lowtide-opt --inline %s | filecheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %[[FIRST:.*]] = arith.subi %arg1, %arg0
// CHECK-NEXT: %[[SECOND:.*]] = arith.subi %[[FIRST]], %arg1
// CHECK-NEXT: return %[[SECOND]]
func.func @main(%x: i32, %y: i32) -> i32 {
  %a = call @minus(%y, %x) : (i32, i32) -> i32
  %b = call @minus(%a, %y) : (i32, i32) -> i32
  return %b : i32
}

func.func private @minus(%x: i32, %y: i32) -> i32 {
  %d = arith.subi %x, %y : i32
  return %d : i32
}
