// RUN: shardfold-opt %s --split-input-file --shardfold-propagate | filecheck %s

sdy.mesh @mesh = <["x"=2, "y"=2]>
// CHECK-LABEL: func @chlo
// CHECK: chlo.erf {{.*}}[{"x"}, {"y"}]
// CHECK: chlo.broadcast_add {{.*}}[{}, {"x"}, {"y"}]
// CHECK: chlo.top_k{{.*}}[{}, {"x"}, {}]
func.func @chlo(%a: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}, %b: tensor<2x1x8xf32>) -> tensor<2x4x2xf32> {
  %0 = chlo.erf %a : tensor<4x8xf32> -> tensor<4x8xf32>
  %1 = chlo.broadcast_add %0, %b : (tensor<4x8xf32>, tensor<2x1x8xf32>) -> tensor<2x4x8xf32>
  %2:2 = chlo.top_k(%1, k = 2) : tensor<2x4x8xf32> -> (tensor<2x4x2xf32>, tensor<2x4x2xi32>)
  return %2#0 : tensor<2x4x2xf32>
}

// -----

sdy.mesh @mesh = <["x"=2, "y"=2]>
// CHECK-LABEL: func @ragged_dot
// CHECK: chlo.ragged_dot{{.*}}[{"x"}, {"y"}]
func.func @ragged_dot(%a: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %b: tensor<3x4x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}, {"y"}]>}, %n: tensor<3xi32>) -> tensor<8x6xf32> {
  %0 = "chlo.ragged_dot"(%a, %b, %n) {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>} : (tensor<8x4xf32>, tensor<3x4x6xf32>, tensor<3xi32>) -> tensor<8x6xf32>
  return %0 : tensor<8x6xf32>
}

// -----

sdy.mesh @mesh = <["x"=2, "y"=2]>
// CHECK-LABEL: func @batches
// CHECK: @cusolver_getrf_ffi{{.*}}[<@mesh, [{"x"}, {}, {}]>, <@mesh, [{"x"}, {}]>, <@mesh, [{"x"}]>]
// CHECK: batch_norm_training{{.*}}[<@mesh, [{"x"}, {}, {"y"}]>, <@mesh, [{"y"}]>, <@mesh, [{"y"}]>]
func.func @batches(%a: tensor<4x8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}, {"y"}]>}, %v: tensor<8xf32>) -> (tensor<4xi32>, tensor<8xf32>) {
  %0:3 = stablehlo.custom_call @cusolver_getrf_ffi(%a) : (tensor<4x8x8xf32>) -> (tensor<4x8x8xf32>, tensor<4x8xi32>, tensor<4xi32>)
  %1:3 = "stablehlo.batch_norm_training"(%a, %v, %v) {epsilon = 0.1 : f32, feature_index = 2 : i64} : (tensor<4x8x8xf32>, tensor<8xf32>, tensor<8xf32>) -> (tensor<4x8x8xf32>, tensor<8xf32>, tensor<8xf32>)
  return %0#2, %1#1 : tensor<4xi32>, tensor<8xf32>
}

// -----

sdy.mesh @mesh = <["x"=2, "y"=2]>
// Each composite stays one, with a decomposition sharded for it.
// CHECK-LABEL: func @main
// CHECK-NEXT: stablehlo.composite "my.flip" %arg0 {decomposition = @flip, {{.*}}[{}, {"x"}]
// CHECK-NEXT: stablehlo.composite "my.flip" %{{.*}} {decomposition = @flip_0, {{.*}}[{"x"}, {}]
func.func @main(%a: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<4x4xf32> {
  %0 = stablehlo.composite "my.flip" %a {decomposition = @flip} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = stablehlo.composite "my.flip" %0 {decomposition = @flip} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}
func.func private @flip(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = stablehlo.transpose %a, dims = [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}
