// RUN: shardfold-opt %s --sdy-populate-op-sharding-rules | filecheck %s

// CHECK-LABEL: func @cholesky
// CHECK:       #sdy.op_sharding_rule<([i, j, k])->([i, j, k]) {i=2, j=4, k=4} need_replication={j, k}>
func.func @cholesky(%a: tensor<2x4x4xf32>) -> tensor<2x4x4xf32> {
  %0 = "stablehlo.cholesky"(%a) : (tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
  return %0 : tensor<2x4x4xf32>
}

// CHECK-LABEL: func @real_fft
// CHECK:       #sdy.op_sharding_rule<([i, j])->([i, j]) {i=2, j=8} need_replication={j} blocked_propagation={j}>
func.func @real_fft(%a: tensor<2x8xf32>) -> tensor<2x5xcomplex<f32>> {
  %0 = stablehlo.fft %a, type = RFFT, length = [8] : (tensor<2x8xf32>) -> tensor<2x5xcomplex<f32>>
  return %0 : tensor<2x5xcomplex<f32>>
}

// CHECK-LABEL: func @random_bits
// CHECK:       #sdy.op_sharding_rule<([i])->([i], [j, k]) {i=4, j=2, k=8} need_replication={i} blocked_propagation={i}>
func.func @random_bits(%a: tensor<4xui32>) -> (tensor<4xui32>, tensor<2x8xui32>) {
  %r0, %r1 = stablehlo.rng_bit_generator %a, algorithm = DEFAULT : (tensor<4xui32>) -> (tensor<4xui32>, tensor<2x8xui32>)
  return %r0, %r1 : tensor<4xui32>, tensor<2x8xui32>
}
