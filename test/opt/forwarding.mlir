// Our passes and jaxlib's run in the order given, with one dash or two.
// RUN: shardfold-opt %s --symbol-dce -sdy-basic-propagate --sdy-close-shardings | filecheck %s
// RUN: shardfold-opt --pass-pipeline='builtin.module(symbol-dce, func.func(sdy-basic-propagate), sdy-close-shardings)' < %s | filecheck %s
// RUN: shardfold-opt -p 'symbol-dce,sdy-basic-propagate{keep-sharding-rules=false},sdy-close-shardings' --verify-each --mlir-disable-threading -- %s | filecheck %s
// RUN: shardfold-opt %s --symbol-dce --sdy-close-shardings --sdy-basic-propagate | filecheck %s --check-prefix=OPEN

// A pass on functions nests by itself, and StableHLO's passes are found.
// RUN: shardfold-opt %s --chlo-legalize-to-stablehlo | filecheck %s --check-prefix=LEGAL

// RUN: shardfold-opt %s --symbol-dce --sdy-basic-propagate='keep-sharding-rules conservative-propagation=false' | filecheck %s --check-prefix=RULES

sdy.mesh @mesh = <["x"=2]>

func.func private @unused()

// CHECK-NOT:  @unused
// CHECK:      stablehlo.negate %{{.*}}<@mesh, [{"x"}]>
// OPEN:       stablehlo.negate %{{.*}}<@mesh, [{"x", ?}]>
// RULES:      stablehlo.negate %{{.*}}#sdy.op_sharding_rule<([i])->([i]) {i=8}>
func.func @main(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xf32> {
  %y = stablehlo.negate %x : tensor<8xf32>
  // LEGAL: stablehlo.add
  %z = chlo.broadcast_add %y, %y : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %z : tensor<8xf32>
}
