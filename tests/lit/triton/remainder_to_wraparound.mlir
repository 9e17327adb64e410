// RUN: lowtide-opt --triton-to-structured %s | filecheck %s

// A remainder of an affine index becomes the shape of a wrapped axis.
// CHECK-LABEL: @ring
// CHECK: tts.make_tptr %arg0 to sizes: [8], strides: [1], offsets: [5], shape: [%{{.*}}], order: []
// CHECK: "tts.load"
tt.func @ring(%x: !tt.ptr<f32>, %n: i32) -> tensor<8xf32> {
  %i = tt.make_range {start = 5 : i32, end = 13 : i32} : tensor<8xi32>
  %ns = tt.splat %n : i32 -> tensor<8xi32>
  %at = arith.remsi %i, %ns : tensor<8xi32>
  %xs = tt.splat %x : !tt.ptr<f32> -> tensor<8x!tt.ptr<f32>>
  %p = tt.addptr %xs, %at : tensor<8x!tt.ptr<f32>>, tensor<8xi32>
  %v = tt.load %p : tensor<8x!tt.ptr<f32>>
  tt.return %v : tensor<8xf32>
}
