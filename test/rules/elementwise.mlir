// RUN: shardfold-opt %s --sdy-populate-op-sharding-rules | filecheck %s

// CHECK-LABEL: func @add
// CHECK:       #sdy.op_sharding_rule<([i, j], [i, j])->([i, j]) {i=2, j=4}>
func.func @add(%a: tensor<2x4xf32>, %b: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = stablehlo.add %a, %b : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: func @select_on_a_scalar
// CHECK:       #sdy.op_sharding_rule<([], [i], [i])->([i]) {i=4}>
func.func @select_on_a_scalar(%a: tensor<i1>, %b: tensor<4xf32>, %c: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.select %a, %b, %c : (tensor<i1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
