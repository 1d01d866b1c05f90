// RUN: shardfold-opt %s --split-input-file --sdy-user-priority-propagate | filecheck %s --check-prefixes=CHECK,RANKED
// RUN: shardfold-opt %s --split-input-file --sdy-op-priority-propagate | filecheck %s --check-prefixes=CHECK,IGNORED

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @lower_number_goes_first
// RANKED-SAME: %arg0: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}
// RANKED:      add {{.*}}<@mesh, [{?}, {"a", ?}]>
// IGNORED:     add {{.*}}<@mesh, [{"a", ?}, {?}]>
func.func @lower_number_goes_first(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}p1, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}p0]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.add %a, %b : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @waiting_dimension_reserves_its_axes
// RANKED-SAME: %arg0: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {?}]>}
func.func @waiting_dimension_reserves_its_axes(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}p2, {?}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.add %a, %b : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
