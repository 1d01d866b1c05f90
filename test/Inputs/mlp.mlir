// A two-layer perceptron on 8 devices. Only the batch and the first weight are annotated:
// propagation finds that the second weight splits by rows, and the result by batch.
sdy.mesh @mesh = <["data"=4, "model"=2]>

func.func @main(
    %x: tensor<64x128xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>},
    %w1: tensor<128x512xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}]>},
    %w2: tensor<512x128xf32>) -> tensor<64x128xf32> {
  %hidden = stablehlo.dot_general %x, %w1, contracting_dims = [1] x [0]
      : (tensor<64x128xf32>, tensor<128x512xf32>) -> tensor<64x512xf32>
  %active = stablehlo.tanh %hidden : tensor<64x512xf32>
  %y = stablehlo.dot_general %active, %w2, contracting_dims = [1] x [0]
      : (tensor<64x512xf32>, tensor<512x128xf32>) -> tensor<64x128xf32>
  return %y : tensor<64x128xf32>
}
