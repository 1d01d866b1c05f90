// RUN: shardfold-opt %s --sdy-populate-op-sharding-rules | filecheck %s

// CHECK-LABEL: func @batched_dot
// CHECK:       #sdy.op_sharding_rule<([i, j, l], [i, l, k])->([i, j, k]) {i=2, j=4, k=6, l=8} reduction={l}>
func.func @batched_dot(%a: tensor<2x4x8xf32>, %b: tensor<2x8x6xf32>) -> tensor<2x4x6xf32> {
  %0 = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<2x4x8xf32>, tensor<2x8x6xf32>) -> tensor<2x4x6xf32>
  return %0 : tensor<2x4x6xf32>
}

// CHECK-LABEL: func @reduce
// CHECK:       #sdy.op_sharding_rule<([i, j], [])->([i]) {i=4, j=8} reduction={j}>
func.func @reduce(%a: tensor<4x8xf32>, %b: tensor<f32>) -> tensor<4xf32> {
  %0 = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [1] : (tensor<4x8xf32>, tensor<f32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: func @pooling
// CHECK:       #sdy.op_sharding_rule<([i, j], [])->([i, j]) {i=4, j=4} permutation={j}>
func.func @pooling(%a: tensor<4x8xf32>, %b: tensor<f32>) -> tensor<4x4xf32> {
  %0 = "stablehlo.reduce_window"(%a, %b) <{window_dimensions = array<i64: 1, 2>, window_strides = array<i64: 1, 2>}> ({
  ^bb0(%x: tensor<f32>, %y: tensor<f32>):
    %sum = stablehlo.add %x, %y : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<4x8xf32>, tensor<f32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// CHECK-LABEL: func @strided_convolution
// CHECK:       #sdy.op_sharding_rule<([i, jk, l], [k, l, m])->([i, j, m]) {i=2, j=4, k=2, l=3, m=6} reduction={k, l} permutation={j}>
func.func @strided_convolution(%a: tensor<2x8x3xf32>, %b: tensor<2x3x6xf32>) -> tensor<2x4x6xf32> {
  %0 = stablehlo.convolution(%a, %b) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x8x3xf32>, tensor<2x3x6xf32>) -> tensor<2x4x6xf32>
  return %0 : tensor<2x4x6xf32>
}
