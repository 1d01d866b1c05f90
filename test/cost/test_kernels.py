"""The work of attention kernels, Pallas kernels and ragged ops."""

import json

import jax
import pytest
from jax import lax

import shardfold
from support.jax_programs import MESH, array, lower, spec

HEADS, LENGTH, WIDTH = 8, 4096, 128
PRODUCT = 2 * HEADS * LENGTH * LENGTH * WIDTH
HEADS_FIRST, LENGTH_FIRST = f"1x{HEADS}x{LENGTH}x{WIDTH}xbf16", f"1x{LENGTH}x{HEADS}x{WIDTH}xbf16"
POSITIONS = f"{LENGTH}x128xi32"


def quoted(contents):
    return '"' + json.dumps(contents).replace("\\", "\\\\").replace('"', "\\22") + '"'


def call(target, operands, results, attributes, hardware="tpu-v5p"):
    types, returned = (", ".join(f"tensor<{each}>" for each in side) for side in (operands, results))
    arguments = ", ".join(f"%a{at}: tensor<{each}>" for at, each in enumerate(operands))
    names, outputs = (
        ", ".join(f"%{stem}{at}" for at in range(len(side))) for stem, side in (("a", operands), ("r", results))
    )
    text = f"""func.func @main({arguments}) -> ({returned}) {{
      {outputs} = stablehlo.custom_call @"{target}"({names}) {{{attributes}}} : ({types}) -> ({returned})
      return {outputs} : {returned}
    }}"""
    return shardfold.report(text, hardware=hardware)


def splash(kind, grid, masks, results=1, hardware="tpu-v5p"):
    blocks = {f"block_{side}{suffix}": 1024 for side in ("q", "kv") for suffix in ("", "_dq", "_dkv")}
    metadata = quoted({"xprof_metadata": json.dumps(blocks)})
    attributes = f'kernel_name = "splash_mha_{kind}", mhlo.frontend_attributes = {{kernel_metadata = {metadata}}}'
    operands = [f"1x{grid}xi8"] * 2 + [HEADS_FIRST] * 3 + masks
    return call("tpu_custom_call", operands, [HEADS_FIRST] * results, attributes, hardware)


@pytest.mark.parametrize(
    ("arguments", "products"),
    [
        (("fwd", "4x4", []), 2),
        (("fwd", "4x4", [POSITIONS]), 2 * 10 / 16),
        (("fwd", "4x2", [POSITIONS]), 2 * 8 / 16),
        (("dq", "4x4", []), 3),
        (("dkv", "4x4", [], 2), 4),
        (("dkv", "4x4", [], 3), 5),
    ],
    ids=["full", "causal", "window", "dq", "dkv", "fused"],
)
def test_splash_attention(arguments, products):
    assert splash(*arguments).flops == products * PRODUCT


def test_a_narrow_head_fills_half_of_a_wide_matrix_unit():
    costs = splash("fwd", "4x4", [], hardware="tpu-v6e")
    assert costs.step_seconds == pytest.approx(2 * costs.hardware.compute_seconds(costs.flops, 0))


@pytest.mark.parametrize(
    ("target", "config", "products"),
    [
        ("__cudnn$fmhaSoftmax", {"mask_type": "NO_MASK"}, 2),
        ("__cudnn$fmhaSoftmaxBackward", {"mask_type": "CAUSAL"}, 2.5),
        ("__cudnn$fmhaSoftmax", {"mask_type": "CAUSAL", "sliding_window_length": LENGTH // 8}, 0.25),
    ],
)
def test_cudnn_attention(target, config, products):
    costs = call(target, [LENGTH_FIRST] * 3, [LENGTH_FIRST], f"backend_config = {quoted(config)}", "h100")
    assert costs.flops == products * PRODUCT


@pytest.mark.parametrize(("rest", "products"), [("0xbf16", 1), ("4xbf16", 0)])
def test_cudnn_attention_within_a_custom_partitioner(rest, products):
    costs = call("CustomSPMDPartitioning", [LENGTH_FIRST] * 3 + [rest] * 7, [LENGTH_FIRST], "", "h100")
    assert costs.flops == products * PRODUCT


def test_a_pallas_cost_estimate():
    config = {"custom_call_config": {"cost_estimate": {"flops": 1000, "bytes_accessed": 10**12}}}
    costs = call("tpu_custom_call", ["8x8xf32"], ["8x8xf32"], f"backend_config = {quoted(config)}")
    assert (costs.flops, costs.step_seconds) == (1000, costs.hardware.compute_seconds(0, 1e12))


@pytest.mark.parametrize("name", ["splash_mha_fwd", "other"])
def test_a_kernel_that_reveals_nothing_has_no_flops(name):
    assert call("tpu_custom_call", ["8xf32"], ["8xf32"], f'kernel_name = "{name}", backend_config = "{{"').flops == 0


def test_a_ragged_product_and_its_gradient_count_each_row_once():
    def with_gradient(rows, weights, sizes, cotangent):
        result, backward = jax.vjp(lambda each: lax.ragged_dot(rows, each, sizes), weights)
        return result, backward(cotangent)

    shapes = array((512, 64)), array((8, 64, 32)), array((8,), dtype="int32"), array((512, 32))
    lowered = jax.jit(with_gradient).trace(*shapes).lower(lowering_platforms=("tpu",))
    assert shardfold.report(lowered).flops == 2 * (2 * 512 * 64 * 32)


def test_a_ragged_all_to_all_sends_what_a_dense_one_would():
    def exchange(rows, room, counts):
        return lax.ragged_all_to_all(rows, room, counts, counts, counts, counts, axis_name="x")

    function = jax.shard_map(exchange, mesh=MESH, in_specs=spec("x"), out_specs=spec("x"))
    costs = shardfold.report(lower(function, array((64, 8), "x"), array((256, 8), "x"), array((16,), "x", "int32")))
    assert [(each.kind, each.axes[0].name, each.sent_bytes) for each in costs.collectives] == [("all-to-all", "x", 384)]
