// RUN: shardfold-opt %s --split-input-file --sdy-propagation-pipeline | filecheck %s
// RUN: shardfold-opt %s --split-input-file --sdy-user-priority-propagate | filecheck %s

// Valid modules on which Shardy aborts, hangs or fails.

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: _of_two_entries
// CHECK:       negate {{.*}}{"a"
// CHECK:       negate {{.*}}{"a"
func.func @first_of_two_entries(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.negate %a : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
func.func @second_of_two_entries(%a: tensor<8x8xf32>) -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) {
  %0 = stablehlo.negate %a : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @callee_without_a_body
// CHECK:       call @external(%arg0) {{.*}}{"b"
func.func @callee_without_a_body(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) {
  %0 = call @external(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
func.func private @external(tensor<8x8xf32>) -> tensor<8x8xf32>

// -----

// CHECK-LABEL: func @inline_mesh
// CHECK:       negate {{.*}}[{"x"
func.func @inline_mesh(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=2]>, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.negate %a : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2]>
sdy.mesh @twin = <["a"=2]>

// Each call has a reason to rewrite %0, and nothing to change but the mesh's symbol.
// CHECK-LABEL: func @two_symbols_for_one_mesh
// CHECK:       @sdy_testonly() {{.*}}<@mesh,
func.func @two_symbols_for_one_mesh(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@twin, [{}, {"a"}]>}) -> tensor<64xf32> {
  %0 = stablehlo.custom_call @sdy_testonly() {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{?}]>]>} : () -> tensor<64xf32>
  %after_a = stablehlo.custom_call @reshape(%a, %0) {has_side_effect = true, sdy.sharding_rule = #sdy.op_sharding_rule<([i, j], [ij])->([]) {i=8, j=8}, custom>} : (tensor<8x8xf32>, tensor<64xf32>) -> tensor<f32>
  %after_b = stablehlo.custom_call @reshape(%b, %0) {has_side_effect = true, sdy.sharding_rule = #sdy.op_sharding_rule<([i, j], [ij])->([]) {i=8, j=8}, custom>} : (tensor<8x8xf32>, tensor<64xf32>) -> tensor<f32>
  return %0 : tensor<64xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @dead_op_with_a_priority
// CHECK-NEXT:  return
func.func @dead_op_with_a_priority(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.negate %a {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}p1, {}]>]>} : tensor<8x8xf32>
  return %a : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @unreduced_axes
// CHECK:       dot_general {{.*}}[{"a"}, {}], unreduced={"b"}>
// CHECK-NEXT:  sdy.all_reduce
func.func @unreduced_axes(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {}], unreduced={"b"}>]>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = sdy.all_reduce {"b"} %0 out_sharding=<@mesh, [{"a"}, {}]> : tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @operand_of_a_collective_grows
// CHECK:       %[[WHOLE:.*]] = sdy.reshard %arg0 <@mesh, [{}, {}]>
// CHECK-NEXT:  sdy.all_slice [{"a"}, {}] %[[WHOLE]]
func.func @operand_of_a_collective_grows(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {?}]>}) -> (tensor<8x8xf32>, tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"b"}]>}) {
  %0 = sdy.all_slice [{"a"}, {}] %a out_sharding=<@mesh, [{"a"}, {}]> : tensor<8x8xf32>
  return %0, %a : tensor<8x8xf32>, tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @value_in_two_groups
// CHECK-SAME:  %arg2: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}
func.func @value_in_two_groups(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32>, %c: tensor<8x8xf32>) {
  sdy.sharding_group %b group_id=0 : tensor<8x8xf32>
  sdy.sharding_group %c group_id=0 : tensor<8x8xf32>
  sdy.sharding_group %a group_id=1 : tensor<8x8xf32>
  sdy.sharding_group %b group_id=1 : tensor<8x8xf32>
  return
}

// -----

// CHECK-LABEL: module @inner
// CHECK:       negate {{.*}}[{"x"
module @outer {
  module @inner {
    sdy.mesh @mesh = <["x"=2]>
    func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<8x8xf32> {
      %0 = stablehlo.negate %a : tensor<8x8xf32>
      return %0 : tensor<8x8xf32>
    }
  }
}
