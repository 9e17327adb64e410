// RUN: lowtide-opt --structured-to-memref --canonicalize %s | filecheck %s

// Columns that wrap at most once are two views of all four rows. Any other case is a gather.
// CHECK-LABEL: @side_by_side
// CHECK: scf.if
// CHECK: memref.reinterpret_cast {{.*}} sizes: [4, 8], strides: [100, 1]
// CHECK: %[[LEFT:.*]] = tensor.insert_slice {{.*}}[0, 0] [4, %[[BEFORE:[a-z0-9_]+]]] [1, 1]
// CHECK: memref.reinterpret_cast {{.*}} sizes: [4, 8], strides: [100, 1]
// CHECK: tensor.insert_slice {{.*}} into %[[LEFT]][0, %[[BEFORE]]]
// CHECK: } else {
// CHECK: ptr.gather
tt.func @side_by_side(%x: !tt.ptr<f32>, %column: index, %n: index) -> tensor<4x8xf32> {
  %p = tts.make_tptr %x to sizes: [4, 8], strides: [100, 1], offsets: [0, %column], shape: [0, %n], order: [] : <f32> to tensor<4x8x!tt.ptr<f32>>
  %v = "tts.load"(%p) <{operandSegmentSizes = array<i32: 1, 0, 0>, static_mask_dims = array<i64>}> : (tensor<4x8x!tt.ptr<f32>>) -> tensor<4x8xf32>
  tt.return %v : tensor<4x8xf32>
}
