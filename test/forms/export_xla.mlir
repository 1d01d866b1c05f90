// RUN: shardfold-opt %s --split-input-file --shardfold-export-xla -o %t
// RUN: filecheck %s < %t
// RUN: not grep -e sharding_per_value -e sdy.reshard %t
// RUN: shardfold-opt %s --split-input-file --shardfold-export-xla --shardfold-export-xla | filecheck %s

sdy.mesh @mesh = <["x"=2]>
// CHECK-LABEL: func @all_users_follow_the_pin
// CHECK-NEXT: %[[ABS:.*]] = stablehlo.abs %arg0
// CHECK-NEXT: %[[PIN:.*]] = sdy.sharding_constraint %[[ABS]] <@mesh, [{"x"}, {}]>
// CHECK-NEXT: %[[MOVED:.*]] = sdy.sharding_constraint %[[PIN]] <@mesh, [{}, {"x"}]>
// CHECK-NEXT: %[[SUM:.*]] = stablehlo.add %[[MOVED]], %[[PIN]]
// CHECK-NEXT: sdy.sharding_constraint %[[SUM]] <@mesh, [{}, {}]>
func.func @all_users_follow_the_pin(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = stablehlo.abs %a {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>} : tensor<4x4xf32>
  %1 = sdy.reshard %0 <@mesh, [{}, {"x"}]> : tensor<4x4xf32>
  %2 = stablehlo.add %1, %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}]>]>} : tensor<4x4xf32>
  return %2 : tensor<4x4xf32>
}

// -----

sdy.mesh @mesh = <["x"=2]>
// CHECK-LABEL: func @constants_and_scalars_stay_free
// CHECK-NOT: sdy.sharding_constraint
// CHECK: return
func.func @constants_and_scalars_stay_free(%a: tensor<f32>) -> (tensor<4xf32>, tensor<f32>) {
  %0 = stablehlo.iota dim = 0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>} : tensor<4xf32>
  %1 = stablehlo.abs %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>} : tensor<4xf32>
  %2 = stablehlo.abs %a {sdy.sharding = #sdy.sharding_per_value<[<@mesh, []>]>} : tensor<f32>
  return %1, %2 : tensor<4xf32>, tensor<f32>
}

// -----

sdy.mesh @mesh = <["x"=2]>
// CHECK-LABEL: func @a_loop_is_pinned_on_every_side
// CHECK-NEXT: %[[START:.*]] = sdy.sharding_constraint %arg0 <@mesh, [{"x"}]>
// CHECK-NEXT: %[[END:.*]] = stablehlo.while(%[[CARRY:.*]] = %[[START]])
// CHECK: do {
// CHECK-NEXT: sdy.sharding_constraint %[[CARRY]] <@mesh, [{"x"}]>
// CHECK: %[[NEXT:.*]] = sdy.sharding_constraint
// CHECK-NEXT: stablehlo.return %[[NEXT]]
// CHECK: sdy.sharding_constraint %[[END]] <@mesh, [{"x"}]>
func.func @a_loop_is_pinned_on_every_side(%a: tensor<4xf32>, %go: tensor<i1>) -> tensor<4xf32> {
  %0 = stablehlo.while(%c = %a) : tensor<4xf32> attributes {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}
  cond { stablehlo.return %go : tensor<i1> } do {
    %1 = stablehlo.abs %c : tensor<4xf32>
    stablehlo.return %1 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}
