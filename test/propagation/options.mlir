// RUN: shardfold-opt %s --split-input-file --sdy-basic-propagate | filecheck %s --check-prefixes=CHECK,PLAIN
// RUN: shardfold-opt %s --split-input-file --sdy-basic-propagate=conservative-propagation=true | filecheck %s --check-prefixes=CHECK,CAREFUL
// RUN: shardfold-opt %s --split-input-file --sdy-basic-propagate=keep-sharding-rules=true | filecheck %s --check-prefixes=CHECK,RULES
// RUN: shardfold-opt %s --split-input-file --sdy-basic-propagate=debug-sharding-origins=true | filecheck %s --check-prefixes=CHECK,ORIGINS
// RUN: shardfold-opt %s --split-input-file --sdy-basic-propagate=debug-propagation-edge-sharding=true | filecheck %s --check-prefixes=CHECK,EDGES

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @sub_axes
// PLAIN:       reshape {{.*}}<@mesh, [{"c":(1)2, ?}, {"c":(2)2, ?}]>
// PLAIN-NOT:   sharding_rule
// CAREFUL:     reshape %arg0 : (
// RULES:       reshape {{.*}}#sdy.op_sharding_rule<([ij])->([i, j]) {i=2, j=4}>
func.func @sub_axes(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"c"}]>}) -> tensor<2x4xf32> {
  %0 = stablehlo.reshape %a : (tensor<8xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @resized_dimension
// PLAIN:       slice {{.*}}<@mesh, [{"a", ?}, {"b", ?}]>
// CAREFUL:     slice {{.*}}<@mesh, [{"a", ?}, {?}]>
func.func @resized_dimension(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {"b"}]>}) -> tensor<8x4xf32> {
  %0 = stablehlo.slice %a [0:8, 0:4] : (tensor<8x8xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL:  func @two_sources
// ORIGINS-SAME: sdy.sharding_origins = {a = "self", b = "constraint_0"}
// ORIGINS:      negate {{.*}}sdy.sharding_origins = [{a = "input: 0", b = "constraint_0"}]
// EDGES:        negate {{.*}}{step-1 = [{"a" = operand-0 -> [result-0]}]}
// EDGES-SAME:   {"b" = result-0 -> [operand-0]}
func.func @two_sources(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {?}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.negate %a : tensor<8x8xf32>
  %1 = sdy.sharding_constraint %0 <@mesh, [{?}, {"b"}]> : tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}
