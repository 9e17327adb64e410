// RUN: lowtide-opt --structured-to-memref --canonicalize %s | filecheck %s

// A strided block is a view with the same offset, sizes and strides, and its mask is a subview.
// CHECK-LABEL: @masked_row
// CHECK: %[[VIEW:.*]] = memref.reinterpret_cast %{{.*}} to offset: [%arg1], sizes: [8], strides: [2]
// CHECK: %[[LIVE:.*]] = memref.subview %[[VIEW]][0] [5] [1]
// CHECK: bufferization.to_tensor %[[LIVE]]
// CHECK: tensor.pad %{{.*}} low[0] high[3]
// CHECK-NOT: tts.
tt.func @masked_row(%x: !tt.ptr<f32>, %at: index) -> tensor<8xf32> {
  %p = tts.make_tptr %x to sizes: [8], strides: [2], offsets: [%at], shape: [0], order: [] : <f32> to tensor<8x!tt.ptr<f32>>
  %v = "tts.load"(%p) <{operandSegmentSizes = array<i32: 1, 0, 0>, static_mask_dims = array<i64: 5>}> : (tensor<8x!tt.ptr<f32>>) -> tensor<8xf32>
  tt.return %v : tensor<8xf32>
}

// CHECK-LABEL: @store_tile
// CHECK: %[[TILE:.*]] = memref.reinterpret_cast %{{.*}} to offset: [0], sizes: [4, 8], strides: [%arg1, 1]
// CHECK: bufferization.materialize_in_destination %arg2 in writable %[[TILE]]
tt.func @store_tile(%x: !tt.ptr<f32>, %stride: index, %v: tensor<4x8xf32>) {
  %p = tts.make_tptr %x to sizes: [4, 8], strides: [%stride, 1], offsets: [0, 0], shape: [0, 0], order: [] : <f32> to tensor<4x8x!tt.ptr<f32>>
  "tts.store"(%p, %v) <{static_mask_dims = array<i64>}> : (tensor<4x8x!tt.ptr<f32>>, tensor<4x8xf32>) -> ()
  tt.return
}
