// RUN: shardfold-opt %s --shardfold-optimize='hardware=ring' | filecheck %s --check-prefix=OPTIMIZE
// RUN: shardfold-opt %s --shardfold-plan='hardware=ring mesh=data=2,model=2 ignore-annotations' | filecheck %s --check-prefix=PLAN
// RUN: not shardfold-opt %s --shardfold-plan='memory=1kB' 2>&1 | filecheck %s --check-prefix=FULL
// RUN: shardfold-opt %s --shardfold-optimize='only-advice constraints-as-hints' 2>&1 | filecheck %s --check-prefix=NOTICE

// NOTICE: the result is what `propagate` gives

// PLAN: sdy.mesh @mesh = <["data"=2, "model"=2]>
sdy.mesh @mesh = <["x"=8]>

// Propagation would gather the weight. Moving the eight rows is far cheaper.
// OPTIMIZE-LABEL: func.func @main
// OPTIMIZE-SAME:    %arg1: tensor<4096x4096xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}
// OPTIMIZE-NEXT:    %[[ROWS:.*]] = sdy.reshard %arg0 <@mesh, [{}, {"x"}]>
// OPTIMIZE-NEXT:    stablehlo.dot_general %[[ROWS]], %arg1

// With the inputs free too, nothing has to move.
// PLAN-LABEL: func.func @main
// PLAN-NOT:     sdy.reshard
// PLAN:         stablehlo.dot_general %arg0, %arg1{{.*}}"data"{{.*}}"model"

// FULL: error: {{.*}}lowest peak
// FULL: f32[4096,4096]
func.func @main(%arg0: tensor<8x4096xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
                %arg1: tensor<4096x4096xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<8x4096xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<8x4096xf32>, tensor<4096x4096xf32>) -> tensor<8x4096xf32>
  return %0 : tensor<8x4096xf32>
}
