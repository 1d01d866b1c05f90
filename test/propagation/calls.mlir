// RUN: shardfold-opt %s --split-input-file --sdy-propagation-pipeline | filecheck %s --check-prefixes=CHECK,COPIED
// RUN: shardfold-opt %s --split-input-file --sdy-propagation-pipeline=dedup-functions-fully=true | filecheck %s --check-prefixes=CHECK,SHARED

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// Callers that agree share a body; the one that differs gets a copy, or else a reshard.
// CHECK-LABEL: func @main
// COPIED:      call @f(%arg0) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {}]>]>}
// COPIED-NEXT: call @f(%arg0) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {}]>]>}
// COPIED-NEXT: call @f_1(%arg1) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"b"}, {}]>]>}
// SHARED:      sdy.reshard %arg1
// SHARED-NOT:  @f_
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) -> (tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>) {
  %0 = call @f(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = call @f(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %2 = call @f(%b) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0, %1, %2 : tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>
}

func.func private @f(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.negate %a : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2]>
sdy.mesh @line = <["z"=4]>

// Data changes mesh only as a replica.
// CHECK-LABEL: func @main
// CHECK-NEXT:  sdy.reshard %arg0 <@mesh, [{}, {}]>
// CHECK-NEXT:  sdy.reshard %0 <@line, [{}, {}]>
// CHECK-NEXT:  sdy.reshard %1 <@line, [{"z"}, {}]>
// CHECK-NEXT:  call @f(%2)
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<8x8xf32> {
  %0 = call @f(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

func.func private @f(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@line, [{"z"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.negate %a : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
