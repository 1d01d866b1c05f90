// RUN: echo 'flip: ij -> ji  # a comment' > %t
// RUN: shardfold-opt %s --shardfold-propagate=rules=%t | filecheck %s
// RUN: shardfold propagate %s --rules %t 2>&1 | filecheck %s --check-prefix=XLA
// RUN: shardfold propagate %s -o %t.out 2>&1 | filecheck %s --check-prefix=MISSING
// RUN: echo 'flip: ijk -> ji' > %t
// RUN: not shardfold propagate %s --rules %t 2>&1 | filecheck %s --check-prefix=MISFIT

// CHECK: @flip{{.*}}[{}, {"x"}]
// XLA-NOT: warning
// XLA: @flip{{.*}}sdy.op_sharding_rule<([i, j])->([j, i]) {i=4, j=8}, custom>
// MISSING: user_rules.mlir:16:{{.*}} warning: the sharding on "x" stops at @flip{{.*}}'@flip: ij -> ji'{{.*}}--rules
// MISSING-NOT: harmless
// MISFIT: user_rules.mlir:16:{{.*}} error: {{.*}} gives operand 0 3 dimensions, but the shape is [4, 8]
sdy.mesh @mesh = <["x"=2]>
func.func @main(%a: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %b: tensor<4xf32>) -> (tensor<8x4xf32>, tensor<4xf32>) {
  %0 = stablehlo.custom_call @flip(%a) : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %1 = stablehlo.custom_call @harmless(%b) : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %1 : tensor<8x4xf32>, tensor<4xf32>
}
