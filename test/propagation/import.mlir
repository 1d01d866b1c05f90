// RUN: shardfold-opt %s --split-input-file --sdy-propagation-pipeline | filecheck %s

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @constants_carry_no_sharding_between_users
// CHECK-SAME:  %arg1: tensor<8x8xf32>)
// CHECK-NEXT:  sdy.constant {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {}]>]>}
// CHECK-NEXT:  sdy.constant dense
func.func @constants_carry_no_sharding_between_users(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %one = stablehlo.constant dense<1.0> : tensor<8x8xf32>
  %0 = stablehlo.add %a, %one : tensor<8x8xf32>
  %1 = stablehlo.add %b, %one : tensor<8x8xf32>
  return %0, %1 : tensor<8x8xf32>, tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "unit"=1]>

// CHECK-LABEL: func @size_one_axes_go
// CHECK-SAME:  <@mesh, [{"a"}, {}]>
func.func @size_one_axes_go(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"unit"}]>}) -> tensor<8x8xf32> {
  return %a : tensor<8x8xf32>
}

// -----

// CHECK:       sdy.mesh @mesh = <["x"=2]>
// CHECK-NOT:   @twin
// CHECK-LABEL: func @equal_and_inline_meshes_become_one
// CHECK:       add {{.*}}<@mesh, [{"x"}, {}]>
sdy.mesh @mesh = <["x"=2]>
sdy.mesh @twin = <["x"=2]>
func.func @equal_and_inline_meshes_become_one(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@twin, [{"x"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=2]>, [{?}, {?}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.add %a, %b : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @unmentioned_manual_axis_stays_out
// CHECK:       in_shardings=[<@mesh, [{"a"}, {}]>] out_shardings=[<@mesh, [{"a"}, {}]>] manual_axes={"a", "b"}
func.func @unmentioned_manual_axis_stays_out(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}]>}) -> tensor<8x8xf32> {
  %0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"a"}, {?}]>] out_shardings=[<@mesh, [{"a"}, {?}]>] manual_axes={"b", "a"} (%local: tensor<4x8xf32>) {
    sdy.return %local : tensor<4x8xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
