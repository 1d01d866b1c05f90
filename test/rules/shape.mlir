// RUN: shardfold-opt %s --sdy-populate-op-sharding-rules | filecheck %s

// CHECK-LABEL: func @transpose
// CHECK:       #sdy.op_sharding_rule<([j, i])->([i, j]) {i=4, j=2}>
func.func @transpose(%a: tensor<2x4xf32>) -> tensor<4x2xf32> {
  %0 = stablehlo.transpose %a, dims = [1, 0] : (tensor<2x4xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// CHECK-LABEL: func @broadcast_of_a_unit_dimension
// CHECK:       #sdy.op_sharding_rule<([i, k])->([j, k]) {i=1, j=2, k=4} need_replication={i}>
func.func @broadcast_of_a_unit_dimension(%a: tensor<1x4xf32>) -> tensor<2x4xf32> {
  %0 = stablehlo.broadcast_in_dim %a, dims = [0, 1] : (tensor<1x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: func @reshape_across_dimensions
// CHECK:       #sdy.op_sharding_rule<([ij, k])->([i, jk]) {i=2, j=4, k=4}>
func.func @reshape_across_dimensions(%a: tensor<8x4xf32>) -> tensor<2x16xf32> {
  %0 = stablehlo.reshape %a : (tensor<8x4xf32>) -> tensor<2x16xf32>
  return %0 : tensor<2x16xf32>
}

// CHECK-LABEL: func @slice
// CHECK:       #sdy.op_sharding_rule<([i, j])->([i, j]) {i=4, j=8} permutation={j}>
func.func @slice(%a: tensor<4x8xf32>) -> tensor<4x2xf32> {
  %0 = stablehlo.slice %a [0:4, 2:4] : (tensor<4x8xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// CHECK-LABEL: func @reverse
// CHECK:       #sdy.op_sharding_rule<([i, j])->([i, j]) {i=4, j=8} permutation={i}>
func.func @reverse(%a: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = stablehlo.reverse %a, dims = [0] : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// CHECK-LABEL: func @concatenate
// CHECK:       #sdy.op_sharding_rule<([i, j], [i, j])->([i, j]) {i=4, j=8} need_replication={j}>
func.func @concatenate(%a: tensor<4x2xf32>, %b: tensor<4x6xf32>) -> tensor<4x8xf32> {
  %0 = stablehlo.concatenate %a, %b, dim = 1 : (tensor<4x2xf32>, tensor<4x6xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// CHECK-LABEL: func @dynamic_slice
// CHECK:       #sdy.op_sharding_rule<([i, j], [], [])->([i, j]) {i=4, j=8} need_replication={j} blocked_propagation={j}>
func.func @dynamic_slice(%a: tensor<4x8xf32>, %b: tensor<i32>, %c: tensor<i32>) -> tensor<4x2xf32> {
  %0 = stablehlo.dynamic_slice %a, %b, %c, sizes = [4, 2] : (tensor<4x8xf32>, tensor<i32>, tensor<i32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// CHECK-LABEL: func @dynamic_update_slice
// CHECK:       #sdy.op_sharding_rule<([i, j], [i, k], [], [])->([i, j]) {i=4, j=8, k=2} permutation={j, k}>
func.func @dynamic_update_slice(%a: tensor<4x8xf32>, %b: tensor<4x2xf32>, %c: tensor<i32>, %d: tensor<i32>) -> tensor<4x8xf32> {
  %0 = stablehlo.dynamic_update_slice %a, %b, %c, %d : (tensor<4x8xf32>, tensor<4x2xf32>, tensor<i32>, tensor<i32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}
