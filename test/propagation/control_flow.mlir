// RUN: shardfold-opt %s --split-input-file --sdy-propagation-pipeline | filecheck %s

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @loop_body_reaches_the_operand
// CHECK-SAME:  %arg0: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}
// CHECK:       while{{.*}}<@mesh, [{"a"}, {}]>
func.func @loop_body_reaches_the_operand(%a: tensor<8x8xf32>, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %go: tensor<i1>) -> tensor<8x8xf32> {
  %0 = stablehlo.while(%carried = %a) : tensor<8x8xf32> cond {
    stablehlo.return %go : tensor<i1>
  } do {
    %1 = stablehlo.add %carried, %b : tensor<8x8xf32>
    stablehlo.return %1 : tensor<8x8xf32>
  }
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @branches_of_case_agree
// CHECK-SAME:  %arg1: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}
// CHECK:       }) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {}]>]>}
func.func @branches_of_case_agree(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32>, %which: tensor<i32>) -> tensor<8x8xf32> {
  %0 = "stablehlo.case"(%which) ({
    stablehlo.return %a : tensor<8x8xf32>
  }, {
    stablehlo.return %b : tensor<8x8xf32>
  }) : (tensor<i32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @branches_of_if_agree
// CHECK-SAME:  %arg1: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}
// CHECK:       }) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {}]>]>}
func.func @branches_of_if_agree(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32>, %which: tensor<i1>) -> tensor<8x8xf32> {
  %0 = "stablehlo.if"(%which) ({
    stablehlo.return %a : tensor<8x8xf32>
  }, {
    stablehlo.return %b : tensor<8x8xf32>
  }) : (tensor<i1>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @optimization_barrier_keeps_values_apart
// CHECK:       optimization_barrier {{.*}}[<@mesh, [{"a"}, {}]>, <@mesh, [{}, {}]>]
func.func @optimization_barrier_keeps_values_apart(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %0:2 = stablehlo.optimization_barrier %a, %b : tensor<8x8xf32>, tensor<8x8xf32>
  return %0#0, %0#1 : tensor<8x8xf32>, tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @manual_axes_stay_outside
// CHECK-SAME:  %arg0: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}]>}
// CHECK:       in_shardings=[<@mesh, [{"a"}, {"b"}]>]
// CHECK:       negate {{.*}}<@mesh, [{}, {"b"}]>
func.func @manual_axes_stay_outside(%a: tensor<8x8xf32>) -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {"b"}]>}) {
  %0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"a"}, {?}]>] out_shardings=[<@mesh, [{"a"}, {?}]>] manual_axes={"a"} (%local: tensor<4x8xf32>) {
    %1 = stablehlo.negate %local : tensor<4x8xf32>
    sdy.return %1 : tensor<4x8xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @named_computation
// CHECK:       in_shardings=[<@mesh, [{"a"}, {}]>] out_shardings=[<@mesh, [{}, {"a"}]>]
func.func @named_computation(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<8x8xf32> {
  %0 = sdy.named_computation<"flip">(%a) (%inner: tensor<8x8xf32>) {
    %1 = stablehlo.transpose %inner, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
    sdy.return %1 : tensor<8x8xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
