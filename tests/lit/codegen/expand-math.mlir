// RUN: lowtide-opt --expand-math %s | filecheck %s

// The exponential becomes a formula on the whole vector, with no call.
// CHECK-NOT: {{math.exp|call}}
// CHECK: arith.mulf {{.*}} : vector<4xf32>
// CHECK-NOT: {{math.exp|call}}
func.func @f(%x: vector<4xf32>) -> vector<4xf32> {
  %y = math.exp %x : vector<4xf32>
  return %y : vector<4xf32>
}
