// RUN: shardfold-opt %s --split-input-file --verify-diagnostics --sdy-propagation-pipeline

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

func.func @dynamic_shape(%a: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{doesn't support non-static shapes}}
  %0 = stablehlo.negate %a : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

func.func @recursion(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{@recursion calls itself}}
  %0 = call @recursion(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

func.func @group_of_two_shapes(%a: tensor<8x8xf32>, %b: tensor<8xf32>) {
  sdy.sharding_group %a group_id=0 : tensor<8x8xf32>
  // expected-error @+1 {{must have the same shape}}
  sdy.sharding_group %b group_id=0 : tensor<8xf32>
  return
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// expected-warning @+1 {{sharding groups of groupID: 0 are not the same}}
func.func @group_with_two_shardings(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) {
  sdy.sharding_group %a group_id=0 : tensor<8x8xf32>
  sdy.sharding_group %b group_id=0 : tensor<8x8xf32>
  return
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

func.func @custom_call_without_a_rule(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<8x8xf32> {
  // expected-warning @+1 {{custom call @mystery is unknown}}
  %0 = stablehlo.custom_call @mystery(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
