// RUN: shardfold-opt %s --split-input-file --shardfold-partition | filecheck %s

sdy.mesh @mesh = <["x"=4]>

// CHECK:       shardfold.mesh = {{\[\[}}"x", 4]]
// CHECK-LABEL: func @sum_is_scattered(
// CHECK-SAME:      tensor<8x4xf32> {shardfold.split = {{\[\[}}], ["x"]]}
// CHECK:       %[[PARTIAL:.*]] = stablehlo.dot {{.*}} -> tensor<8x8xf32>
// CHECK-NEXT:  "stablehlo.reduce_scatter"(%[[PARTIAL]])
// CHECK-SAME:      replica_groups = dense<{{\[\[}}0, 1, 2, 3]]>
// CHECK:       return {{.*}} : tensor<2x8xf32>
func.func @sum_is_scattered(%a: tensor<8x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}, %b: tensor<16x8xf32>)
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
  %0 = stablehlo.dot %a, %b : (tensor<8x16xf32>, tensor<16x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=4]>

// CHECK-LABEL: func @sums_are_added_before_they_are_combined(
// CHECK-NOT:   all_reduce
// CHECK:       %[[BOTH:.*]] = stablehlo.add {{.*}} : tensor<8x8xf32>
// CHECK-NEXT:  "stablehlo.all_reduce"(%[[BOTH]])
// CHECK-NOT:   all_reduce
func.func @sums_are_added_before_they_are_combined(
    %a: tensor<8x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}, %b: tensor<64x8xf32>, %c: tensor<64x8xf32>)
    -> tensor<8x8xf32> {
  %0 = stablehlo.dot %a, %b : (tensor<8x64xf32>, tensor<64x8xf32>) -> tensor<8x8xf32>
  %1 = stablehlo.dot %a, %c : (tensor<8x64xf32>, tensor<64x8xf32>) -> tensor<8x8xf32>
  %2 = stablehlo.transpose %1, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %3 = stablehlo.add %0, %2 : tensor<8x8xf32>
  return %3 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=4]>

// CHECK-LABEL: func @roll_sends_one_row(
// CHECK:       stablehlo.collective_permute{{.*}} -> tensor<1x8xf32>
// CHECK-NOT:   collective_permute
func.func @roll_sends_one_row(%a: tensor<64x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<64x8xf32> {
  %0 = stablehlo.slice %a [63:64, 0:8] : (tensor<64x8xf32>) -> tensor<1x8xf32>
  %1 = stablehlo.slice %a [0:63, 0:8] : (tensor<64x8xf32>) -> tensor<63x8xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1x8xf32>, tensor<63x8xf32>) -> tensor<64x8xf32>
  return %2 : tensor<64x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=4]>

// CHECK-LABEL: func @weight_is_gathered_narrow(
// CHECK:       %[[WHOLE:.*]] = "stablehlo.all_gather"{{.*}} -> tensor<16x8xi8>
// CHECK-NEXT:  stablehlo.convert %[[WHOLE]]
func.func @weight_is_gathered_narrow(%w: tensor<16x8xi8> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}) {
  %0 = stablehlo.convert %w {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>} : (tensor<16x8xi8>) -> tensor<16x8xf32>
  return %0 : tensor<16x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=2, "y"=2]>

// The body's own collective stays, and its free axis is split too.
// CHECK-LABEL: func @manual_computation_is_flattened(
// CHECK-SAME:      %[[A:.*]]: tensor<4x4xf32>
// CHECK-NEXT:  "stablehlo.collective_permute"(%[[A]]){{.*}} -> tensor<4x4xf32>
// CHECK-NEXT:  return
func.func @manual_computation_is_flattened(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> tensor<8x8xf32> {
  %0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x"}, {?}]>] out_shardings=[<@mesh, [{"x"}, {?}]>] manual_axes={"x"} (%b: tensor<4x8xf32>) {
    %1 = "stablehlo.collective_permute"(%b) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        source_target_pairs = dense<[[0, 2], [2, 0], [1, 3], [3, 1]]> : tensor<4x2xi64>} : (tensor<4x8xf32>) -> tensor<4x8xf32>
    sdy.return %1 : tensor<4x8xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=4]>

// CHECK-LABEL: func @unreduced_stays_so(
// CHECK-SAME:      shardfold.partial = ["sum", ["x"]]
// CHECK-NEXT:  stablehlo.dot
// CHECK-NEXT:  return
func.func @unreduced_stays_so(%a: tensor<8x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}, %b: tensor<64x8xf32>)
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}], unreduced={"x"}>}) {
  %0 = stablehlo.dot %a, %b {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}], unreduced={"x"}>]>} : (tensor<8x64xf32>, tensor<64x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=4]>
sdy.mesh @first = <[], device_ids=[2]>

// CHECK-LABEL: func @callback_runs_on_one_device(
// CHECK:       %[[WHOLE:.*]] = "stablehlo.all_gather"
// CHECK:       stablehlo.constant dense<2> : tensor<ui32>
// CHECK:       "stablehlo.if"
// CHECK-NEXT:    stablehlo.custom_call @xla_python_cpu_callback(%[[WHOLE]])
// CHECK:       "stablehlo.reduce_scatter"
func.func @callback_runs_on_one_device(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) {
  %0 = stablehlo.custom_call @xla_python_cpu_callback(%a) {has_side_effect = true, sdy.sharding = #sdy.sharding_per_value<[<@first, []>]>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

sdy.mesh @mesh = <["x"=4]>

// CHECK-LABEL: func @sort_of_the_last_dimension(
// CHECK:       "stablehlo.all_to_all"
// CHECK:       "stablehlo.sort"
// CHECK:       (tensor<2x16xf32>) -> tensor<2x16xf32>
func.func @sort_of_the_last_dimension(%a: tensor<8x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}) -> tensor<8x16xf32> {
  %0 = "stablehlo.sort"(%a) ({
  ^bb0(%l: tensor<f32>, %r: tensor<f32>):
    %less = stablehlo.compare LT, %l, %r : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = -1 : i64} : (tensor<8x16xf32>) -> tensor<8x16xf32>
  return %0 : tensor<8x16xf32>
}
