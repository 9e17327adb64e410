// RUN: lowtide-opt --lower-matmul %s | filecheck %s

// The tile of the result is carried through the loop over k in vectors, and stored only after it.
// CHECK: scf.for {{.*}} iter_args({{.*}}) -> (vector<4xf32>
// CHECK-NOT: vector.store
// CHECK: scf.yield
// CHECK: vector.store
// CHECK-NOT: linalg_ext
func.func @f(%a: memref<4x32xf32>, %b: memref<32x8xf32>, %c: memref<4x8xf32>) {
  linalg_ext.matmul_into %a, %b, %c : memref<4x32xf32>, memref<32x8xf32>, memref<4x8xf32>
  return
}
