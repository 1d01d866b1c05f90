// RUN: shardfold-opt %s --split-input-file --sdy-op-priority-propagate | filecheck %s --check-prefixes=CHECK,STAGED
// RUN: shardfold-opt %s --split-input-file --sdy-op-priority-propagate=run-op-priority-propagation=false | filecheck %s --check-prefixes=CHECK,FLAT

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @elementwise_goes_before_dot
// STAGED:      dot_general {{.*}}<@mesh, [{?}, {"a", ?}]>
// FLAT:        dot_general {{.*}}<@mesh, [{"a", ?}, {?}]>
func.func @elementwise_goes_before_dot(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, %c: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = stablehlo.add %0, %c : tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["a"=2, "b"=2, "c"=4]>

// CHECK-LABEL: func @broadcast_goes_forward_last
// STAGED:      broadcast_in_dim {{.*}}<@mesh, [{?}, {"a", ?}]>
// FLAT:        broadcast_in_dim {{.*}}<@mesh, [{"a", ?}, {?}]>
func.func @broadcast_goes_forward_last(%v: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}) -> tensor<8x8xf32> {
  %a = stablehlo.broadcast_in_dim %v, dims = [0] : (tensor<8xf32>) -> tensor<8x8xf32>
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
