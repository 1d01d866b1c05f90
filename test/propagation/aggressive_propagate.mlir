// RUN: shardfold-opt %s --split-input-file --sdy-basic-propagate | filecheck %s --check-prefixes=CHECK,BASIC
// RUN: shardfold-opt %s --split-input-file --sdy-aggressive-propagate | filecheck %s --check-prefixes=CHECK,AGGRESSIVE
// RUN: shardfold-opt %s --split-input-file --sdy-aggressive-propagate=propagation-strategy=basic | filecheck %s --check-prefixes=CHECK,BASIC
// RUN: shardfold-opt %s --split-input-file --sdy-aggressive-propagate=propagation-strategy=basic-then-aggressive | filecheck %s --check-prefixes=CHECK,AGGRESSIVE

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// The second operand already uses "b". Basic lets that hold the result back as well.
// CHECK-LABEL:     func @objection_binds_only_the_objector
// CHECK-SAME:      %arg1: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a", ?}, {"b"}]>}
// BASIC:           dot_general {{.*}}<@mesh, [{"a", ?}, {?}]>
// AGGRESSIVE:      dot_general {{.*}}<@mesh, [{"a", "b", ?}, {?}]>
func.func @objection_binds_only_the_objector(%t0: tensor<8x8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a", "b"}, {}, {}]>}, %t2: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {"b"}]>}) -> tensor<8x8xf32> {
  %t1 = stablehlo.dot_general %t0, %t2, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<8x8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %t1 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// "a" travels along the factors i and j, and no tensor ends up with it twice.
// CHECK-LABEL:     func @axis_travels_along_two_factors
// BASIC-SAME:      %arg1: tensor<8xf32>, %arg2
// BASIC-SAME:      %arg3: tensor<8xf32>) ->
// AGGRESSIVE-SAME: %arg1: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a", ?}]>}, %arg2
// AGGRESSIVE-SAME: %arg3: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a", ?}]>}) ->
func.func @axis_travels_along_two_factors(%t0: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}, %t1: tensor<8xf32>, %t2: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}, %t3: tensor<8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.custom_call @outer(%t0, %t1, %t2, %t3) {sdy.sharding_rule = #sdy.op_sharding_rule<([i], [i], [j], [j])->([i, j]) {i=8, j=8}, custom>} : (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL:     func @largest_tensor_wins
// BASIC:           contracting_dims = [1] x [0] : (
// AGGRESSIVE:      dot_general {{.*}}<@mesh, [{?}, {"a", ?}]>
func.func @largest_tensor_wins(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}) -> tensor<8x16xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x16xf32>) -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL:     func @more_devices_win_in_elementwise_ops
// BASIC:           add %arg0, %arg1 : tensor
// AGGRESSIVE:      add {{.*}}<@mesh, [{?}, {"a", "b", ?}]>
func.func @more_devices_win_in_elementwise_ops(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a", "b"}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.add %a, %b : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
