// The program of version_1.json, with each kind of thing that a plan file lists. Neither file may ever change.
sdy.mesh @mesh = <["x"=4, "y"=2]>
func.func @main(
    %w: tensor<512x512xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>} loc("params['w']"),
    %batch: tensor<4096x512xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", "y"}, {}]>} loc("batch"),
    %scores: tensor<8x65536xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x":(1)2}, {"y"}]>} loc("scores")
) -> (tensor<4096x512xf32>, tensor<8x4xf32>, tensor<4096x512xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %trips = stablehlo.constant dense<3> : tensor<i32>
  %first = func.call @layer(%batch, %w) : (tensor<4096x512xf32>, tensor<512x512xf32>) -> tensor<4096x512xf32>
  %loop:2 = stablehlo.while(%i = %zero, %h = %first) : tensor<i32>, tensor<4096x512xf32>
  cond {
    %goes_on = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %deeper = func.call @layer(%h, %w) : (tensor<4096x512xf32>, tensor<512x512xf32>) -> tensor<4096x512xf32>
    stablehlo.return %next, %deeper : tensor<i32>, tensor<4096x512xf32>
  }
  %best:2 = chlo.top_k(%scores, k = 4) : tensor<8x65536xf32> -> (tensor<8x4xf32>, tensor<8x4xi32>)
  %local = sdy.manual_computation(%batch) in_shardings=[<@mesh, [{"x", "y"}, {}]>]
      out_shardings=[<@mesh, [{"x", "y"}, {}]>] manual_axes={"x"} (%part: tensor<1024x512xf32>) {
    %reversed = stablehlo.reverse %part, dims = [1] : tensor<1024x512xf32>
    sdy.return %reversed : tensor<1024x512xf32>
  } : (tensor<4096x512xf32>) -> tensor<4096x512xf32>
  %kept = stablehlo.composite "example.negate" %local {decomposition = @negate}
      : (tensor<4096x512xf32>) -> tensor<4096x512xf32>
  return %loop#1, %best#0, %kept : tensor<4096x512xf32>, tensor<8x4xf32>, tensor<4096x512xf32>
}
func.func private @layer(%x: tensor<4096x512xf32>, %w: tensor<512x512xf32>) -> tensor<4096x512xf32> {
  %half = stablehlo.constant dense<0.5> : tensor<f32>
  %halves = stablehlo.broadcast_in_dim %half, dims = [] : (tensor<f32>) -> tensor<4096x512xf32>
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<4096x512xf32>, tensor<512x512xf32>) -> tensor<4096x512xf32>
  %pinned = sdy.sharding_constraint %product <@mesh, [{"x", "y"}, {}]> : tensor<4096x512xf32>
  %scaled = stablehlo.multiply %pinned, %halves : tensor<4096x512xf32>
  %result = stablehlo.tanh %scaled : tensor<4096x512xf32>
  return %result : tensor<4096x512xf32>
}
func.func private @negate(%x: tensor<4096x512xf32>) -> tensor<4096x512xf32> {
  %result = stablehlo.negate %x : tensor<4096x512xf32>
  return %result : tensor<4096x512xf32>
}
