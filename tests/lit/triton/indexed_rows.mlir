// RUN: lowtide-opt --structured-to-memref --canonicalize %s | filecheck %s

// Each row is a view at the offset that its index gives.
// CHECK-LABEL: @rows
// CHECK: scf.for %[[ROW:[a-z0-9_]+]] =
// CHECK: tensor.extract %arg1[%[[ROW]]]
// CHECK: memref.reinterpret_cast {{.*}} sizes: [1, 8], strides: [100, 1]
// CHECK: tensor.insert_slice {{.*}}[%[[ROW]], 0] [1, 8] [1, 1]
// CHECK-NOT: ptr.gather
tt.func @rows(%x: !tt.ptr<f32>, %ids: tensor<4xi32>) -> tensor<4x8xf32> {
  %p = tts.make_gather_scatter_tptr %x to sizes: [4, 8] gather_scatter_dim: 0 gather_scatter_offset: %ids, strides: [100, 1], offsets: [0, 0] : tensor<4xi32> <f32> to tensor<4x8x!tt.ptr<f32>>
  %v = "tts.load"(%p) <{operandSegmentSizes = array<i32: 1, 0, 0>, static_mask_dims = array<i64>}> : (tensor<4x8x!tt.ptr<f32>>) -> tensor<4x8xf32>
  tt.return %v : tensor<4x8xf32>
}
