// RUN: shardfold-opt %s --sdy-populate-op-sharding-rules | filecheck %s

// CHECK-LABEL: func @move_to_host
// CHECK:       #sdy.op_sharding_rule<([i, j])->([i, j]) {i=2, j=4}>
func.func @move_to_host(%a: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = stablehlo.custom_call @MoveToHost(%a) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: func @top_k
// CHECK:       #sdy.op_sharding_rule<([i, j])->([i, j], [i, j]) {i=2, j=8} need_replication={j} blocked_propagation={j}>
func.func @top_k(%a: tensor<2x8xf32>) -> (tensor<2x3xf32>, tensor<2x3xi32>) {
  %r0, %r1 = stablehlo.custom_call @mhlo.topk(%a) : (tensor<2x8xf32>) -> (tensor<2x3xf32>, tensor<2x3xi32>)
  return %r0, %r1 : tensor<2x3xf32>, tensor<2x3xi32>
}

// CHECK-LABEL: func @eigh
// CHECK:       #sdy.op_sharding_rule<([i, j, k])->([i, j, k], [i, k]) {i=2, j=4, k=4} need_replication={j, k}>
func.func @eigh(%a: tensor<2x4x4xf32>) -> (tensor<2x4x4xf32>, tensor<2x4xf32>) {
  %r0, %r1 = stablehlo.custom_call @Eigh(%a) : (tensor<2x4x4xf32>) -> (tensor<2x4x4xf32>, tensor<2x4xf32>)
  return %r0, %r1 : tensor<2x4x4xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: func @given_rule_stays
// CHECK:       #sdy.op_sharding_rule<([i, j])->([j, i]) {i=2, j=4}, custom>
func.func @given_rule_stays(%a: tensor<2x4xf32>) -> tensor<4x2xf32> {
  %0 = stablehlo.custom_call @flip(%a) {sdy.sharding_rule = #sdy.op_sharding_rule<([i, j])->([j, i]) {i=2, j=4}, custom>} : (tensor<2x4xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}
