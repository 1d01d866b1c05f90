// RUN: shardfold-opt %s --shardfold-export-xla -o %t
// RUN: filecheck %s --check-prefix=IN < %t
// RUN: not grep mhlo.sharding %t
// RUN: shardfold-opt %s --shardfold-propagate --shardfold-export-gspmd -o %t
// RUN: filecheck %s --check-prefix=OUT < %t
// RUN: not grep sdy %t

// IN: sdy.mesh @mesh = <["axis_0"=4, "axis_1"=2]>
// IN: sdy.mesh @single_device_3 = <[], device_ids=[3]>
// IN: func @main(%arg0: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"axis_0"}, {}]>}
// IN: sdy.sharding_constraint %arg0 <@mesh, [{"axis_1"}, {?}]>
// IN: stablehlo.custom_call @log{{.*}}<@single_device_3, []>
// IN: sdy.sharding_constraint %{{.*}}#1 <@mesh, [{}, {"axis_0", "axis_1"}]>
// IN: sdy.manual_computation{{.*}} in_shardings=[<@mesh, [{"axis_0"}, {"axis_1"}]>] out_shardings=[<@mesh, [{"axis_1"}, {"axis_0"}]>] manual_axes={"axis_0", "axis_1"}
// IN-NEXT: stablehlo.constant
// IN-NEXT: stablehlo.add
// IN-NEXT: sdy.return

// OUT: func @main(%arg0: tensor<8x8xf32> {mhlo.sharding = "{devices=[4,1,2]<=[8] last_tile_dim_replicate}"}
// OUT: @log{{.*}}{maximal device=3}
// OUT: @SPMDFullToShardShape{{.*}}{manual}
// OUT: @SPMDShardToFullShape{{.*}}{devices=[2,4]<=[4,2]T(1,0)}
func.func @main(%a: tensor<8x8xf32> {mhlo.sharding = "{devices=[4,1,2]0,1,2,3,4,5,6,7 last_tile_dim_replicate}"}) -> (tensor<8x8xf32>, tensor<4x16xf32>) {
  %0 = stablehlo.custom_call @Sharding(%a) {backend_config = "unspecified_dims=[1]", mhlo.sharding = "{devices=[2,1,4]<=[4,2]T(1,0) last_tile_dim_replicate}"} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  stablehlo.custom_call @log(%0) {has_side_effect = true, mhlo.sharding = "{maximal device=3}"} : (tensor<8x8xf32>) -> ()
  %1:2 = stablehlo.optimization_barrier {mhlo.sharding = "{{replicated}, {devices=[1,8]<=[8]}}"} %0, %0 : tensor<8x8xf32>, tensor<8x8xf32>
  %one = stablehlo.constant dense<1.0> : tensor<2x4xf32>
  %2 = stablehlo.custom_call @Sharding(%a) {mhlo.sharding = "{devices=[4,2]<=[8]}"} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %3 = stablehlo.custom_call @SPMDFullToShardShape(%2) {mhlo.sharding = "{manual}"} : (tensor<8x8xf32>) -> tensor<2x4xf32>
  %4 = stablehlo.add %3, %one : tensor<2x4xf32>
  %5 = stablehlo.custom_call @Sharding(%4) {mhlo.sharding = "{manual}"} : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %6 = stablehlo.custom_call @SPMDShardToFullShape(%5) {mhlo.sharding = "{devices=[2,4]0,2,4,6,1,3,5,7}"} : (tensor<2x4xf32>) -> tensor<4x16xf32>
  return %1#1, %6 : tensor<8x8xf32>, tensor<4x16xf32>
}
