// RUN: lowtide-opt --structured-to-memref --canonicalize %s | filecheck %s

// Rows that wrap at most once are stored through two views, one above the other.
// CHECK-LABEL: @stacked
// CHECK: scf.if
// CHECK: %[[TOP:.*]] = tensor.extract_slice %arg3[0, 0] [%[[BEFORE:[a-z0-9_]+]], 8]
// CHECK: bufferization.materialize_in_destination %[[TOP]]
// CHECK: %[[BOTTOM:.*]] = tensor.extract_slice %arg3[%[[BEFORE]], 0]
// CHECK: bufferization.materialize_in_destination %[[BOTTOM]]
// CHECK: } else {
// CHECK: ptr.scatter
tt.func @stacked(%x: !tt.ptr<f32>, %start: index, %end: index, %v: tensor<4x8xf32>) {
  %p = tts.make_tptr %x to sizes: [4, 8], strides: [100, 1], offsets: [%start, 0], shape: [%end, 0], order: [] : <f32> to tensor<4x8x!tt.ptr<f32>>
  "tts.store"(%p, %v) <{static_mask_dims = array<i64>}> : (tensor<4x8x!tt.ptr<f32>>, tensor<4x8xf32>) -> ()
  tt.return
}
