// RUN: lowtide-opt --iree-convert-bf16-to-uint16-buffers %s | filecheck %s --check-prefix=STORAGE
// RUN: lowtide-opt --iree-convert-bf16-arith-to-f32 %s | filecheck %s --check-prefix=ARITH

// The buffer of bf16 holds the same bits as integers. That of f16 is left alone.
// STORAGE: @cube(%arg0: memref<i16>, %arg1: memref<f16>)
// STORAGE: %[[BITS:.*]] = memref.load %arg0[] : memref<i16>
// STORAGE: arith.bitcast %[[BITS]] : i16 to bf16
// STORAGE: %[[BACK:.*]] = arith.bitcast %{{.*}} : bf16 to i16
// STORAGE: memref.store %[[BACK]], %arg0[]

// The first product is rounded to bf16 before the second uses it.
// ARITH: %[[SQUARE:.*]] = arith.mulf %{{.*}} : f32
// ARITH: %[[ROUNDED:.*]] = arith.truncf %[[SQUARE]] : f32 to bf16
// ARITH: %[[WIDE:.*]] = arith.extf %[[ROUNDED]]
// ARITH: arith.mulf %[[WIDE]], %{{.*}} : f32
func.func @cube(%m: memref<bf16>, %other: memref<f16>) {
  %x = memref.load %m[] : memref<bf16>
  %square = arith.mulf %x, %x : bf16
  %cube = arith.mulf %square, %x : bf16
  memref.store %cube, %m[] : memref<bf16>
  return
}
