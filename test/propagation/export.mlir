// RUN: shardfold-opt %s --split-input-file --sdy-propagation-pipeline | filecheck %s

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @boundaries_split_evenly
// CHECK-SAME:  %arg0: tensor<6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"c":(1)2}]>}
// CHECK-SAME:  -> (tensor<6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>})
// CHECK-NEXT:  negate {{.*}}<@mesh, [{"c"}]>
func.func @boundaries_split_evenly(%a: tensor<6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"c"}]>}) -> tensor<6xf32> {
  %0 = stablehlo.negate %a : tensor<6xf32>
  return %0 : tensor<6xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @equal_constants_merge_again
// CHECK-NEXT:  %[[ONE:.*]] = sdy.constant
// CHECK-NEXT:  add %arg0, %[[ONE]]
// CHECK-NEXT:  add %1, %[[ONE]]
func.func @equal_constants_merge_again(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<8x8xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<8x8xf32>
  %0 = stablehlo.add %a, %one : tensor<8x8xf32>
  %1 = stablehlo.add %0, %one : tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @dot_runs_as_its_operands_say
// CHECK-NEXT:  dot_general {{.*}}<@mesh, [{"a"}, {}]>
// CHECK-NEXT:  sdy.reshard %0 <@mesh, [{"b"}, {}]>
func.func @dot_runs_as_its_operands_say(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"b"}, {}]>]>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @concatenate_follows_the_majority
// CHECK-NEXT:  sdy.reshard %arg1 <@mesh, [{}, {"a"}]>
// CHECK-NEXT:  concatenate %arg0, %0
func.func @concatenate_follows_the_majority(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"b"}]>}) -> (tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}) {
  %0 = stablehlo.concatenate %a, %b, dim = 0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<16x8xf32>
  return %0 : tensor<16x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2]>
sdy.mesh @device = <[], device_ids=[1]>

// CHECK-LABEL: func @single_device_op_gets_a_replica
// CHECK-NEXT:  sdy.reshard %arg0 <@mesh, [{}, {}]>
// CHECK-NEXT:  sdy.reshard %0 <@device, []>
// CHECK-NEXT:  custom_call
// CHECK-NEXT:  sdy.reshard %2 <@mesh, [{}, {}]>
func.func @single_device_op_gets_a_replica(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.custom_call @xla_python_cpu_callback(%a) {sdy.sharding = #sdy.sharding_per_value<[<@device, []>]>} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
