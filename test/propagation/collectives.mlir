// RUN: shardfold-opt %s --split-input-file --sdy-propagation-pipeline | filecheck %s
// RUN: shardfold-opt %s --split-input-file --shardfold-propagate | filecheck %s

sdy.mesh @grid = <["data"=4, "model"=2]>

// CHECK-LABEL: func @sum_then_slice
// CHECK-NEXT:  %[[PART:.*]] = sdy.reduce_scatter [{"data"}, {}] %arg0 out_sharding=<@grid, [{"data"}, {}]>
// CHECK-NEXT:  %[[REST:.*]] = sdy.all_slice [{}, {"model"}] %[[PART]]
// CHECK-NEXT:  return %[[REST]]
func.func @sum_then_slice(%grads: tensor<12x6xbf16>) -> tensor<12x6xbf16> {
  %sum = sdy.all_reduce {"data"} %grads out_sharding=<@grid, [{}, {}]> : tensor<12x6xbf16>
  %own = sdy.all_slice [{"data"}, {"model"}] %sum out_sharding=<@grid, [{"data"}, {"model"}]> : tensor<12x6xbf16>
  return %own : tensor<12x6xbf16>
}

// -----

sdy.mesh @grid = <["data"=4, "model"=2]>

// CHECK-LABEL: func @sum_is_needed_whole
// CHECK-NEXT:  sdy.all_reduce
// CHECK-NEXT:  sdy.all_slice
func.func @sum_is_needed_whole(%grads: tensor<12xbf16>) -> (tensor<12xbf16>, tensor<12xbf16>) {
  %sum = sdy.all_reduce {"data"} %grads out_sharding=<@grid, [{}]> : tensor<12xbf16>
  %own = sdy.all_slice [{"data"}] %sum out_sharding=<@grid, [{"data"}]> : tensor<12xbf16>
  return %sum, %own : tensor<12xbf16>, tensor<12xbf16>
}

// -----

sdy.mesh @grid = <["data"=4, "model"=2]>

// Twelve rows need no padding on four devices, but do on eight.
// CHECK-LABEL: func @slice_would_pad
// CHECK-NEXT:  sdy.all_reduce
// CHECK-NEXT:  sdy.all_slice
func.func @slice_would_pad(%grads: tensor<12xbf16>) -> tensor<12xbf16> {
  %sum = sdy.all_reduce {"data"} %grads out_sharding=<@grid, [{}]> : tensor<12xbf16>
  %own = sdy.all_slice [{"data", "model"}] %sum out_sharding=<@grid, [{"data", "model"}]> : tensor<12xbf16>
  return %own : tensor<12xbf16>
}

// -----

sdy.mesh @grid = <["data"=4, "model"=2]>

// CHECK-LABEL: func @round_trip
// CHECK-NOT:   sdy.all_slice
// CHECK-NOT:   sdy.all_reduce
// CHECK:       return %arg0
func.func @round_trip(%w: tensor<12xbf16> {sdy.sharding = #sdy.sharding<@grid, [{"data"}]>}) -> tensor<12xbf16> {
  %whole = sdy.all_gather [{"data"}] %w out_sharding=<@grid, [{}]> : tensor<12xbf16>
  %same = sdy.all_reduce {} %whole out_sharding=<@grid, [{}]> : tensor<12xbf16>
  %own = sdy.all_slice [{"data"}] %same out_sharding=<@grid, [{"data"}]> : tensor<12xbf16>
  return %own : tensor<12xbf16>
}

// -----

sdy.mesh @grid = <["data"=4, "model"=2]>

// The third move starts where the second ended, so it has to wait.
// CHECK-LABEL: func @three_moves
// CHECK-NEXT:  %[[BOTH:.*]] = sdy.all_to_all [{"model"}: 1->0, {"data"}: 3->2] %arg0
// CHECK-NEXT:  sdy.all_to_all [{"model"}: 0->3] %[[BOTH]]
func.func @three_moves(%x: tensor<4x4x4x4xi8> {sdy.sharding = #sdy.sharding<@grid, [{}, {"model"}, {}, {"data"}]>})
    -> tensor<4x4x4x4xi8> {
  %a = sdy.all_to_all [{"data"}: 3->2] %x out_sharding=<@grid, [{}, {"model"}, {"data"}, {}]> : tensor<4x4x4x4xi8>
  %b = sdy.all_to_all [{"model"}: 1->0] %a out_sharding=<@grid, [{"model"}, {}, {"data"}, {}]> : tensor<4x4x4x4xi8>
  %c = sdy.all_to_all [{"model"}: 0->3] %b out_sharding=<@grid, [{}, {}, {"data"}, {"model"}]> : tensor<4x4x4x4xi8>
  return %c : tensor<4x4x4x4xi8>
}
