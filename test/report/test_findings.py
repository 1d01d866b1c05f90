"""What a report finds, and where it sends the reader."""

import inspect

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import shardfold
from benchmarks.harness import CORPUS
from support.jax_programs import MESH, array, constrain, lower, spec

BIG = (2048, 2048)


def kinds(report):
    return [finding.kind for finding in report.findings]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


@pytest.mark.parametrize(
    ("case", "kind", "op"),
    [
        ("tied_embedding", "lost-axis", "stablehlo.gather"),
        ("elementwise_chain", "lost-axis", "stablehlo.multiply"),
        ("segment_mask", "lost-axis", "stablehlo.compare"),
        ("small_batch_fsdp", "lost-axis", "stablehlo.dot_general"),
        ("fused_qkv", "large-halo", "stablehlo.slice"),
        ("top_p", "large-halo", "stablehlo.reduce_window"),
        ("newton_schulz", "repeated-compute", "stablehlo.dot_general"),
        ("spectral_filter", "gathered-dimension", "stablehlo.fft"),
        ("halo_update", "gathered-dimension", "stablehlo.dynamic_update_slice"),
        ("microbatch_scan", "gathered-dimension", "stablehlo.dynamic_slice"),
        ("two_axis_move", "full-rematerialization", "stablehlo.multiply"),
    ],
)
def test_first_finding_names_the_fault(case, kind, op):
    first = shardfold.report(CORPUS / "cases" / f"{case}.mlir").findings[0]
    assert (first.kind, first.origin.op) == (kind, op)


@pytest.mark.parametrize("case", ["tied_embedding", "elementwise_chain", "small_batch_fsdp", "newton_schulz"])
def test_mended_program_has_no_findings(case):
    assert shardfold.report(CORPUS / "cases" / f"{case}.better.mlir").findings == ()


@pytest.mark.parametrize("model", ["llama3_70b_fsdp_tp_train", "mixtral_8x7b_ep_tp_train"])
def test_real_model_loses_its_batch_axis_at_the_lookup(model):
    report = shardfold.report(CORPUS / "shallow" / f"{model}.mlir.xz")
    first = report.findings[0]
    assert (first.kind, first.origin.op) == ("lost-axis", "stablehlo.gather")
    assert first.sent_bytes > 0.8 * report.sent_bytes


def language_model(table, layers, tokens):
    x = jnp.take(table, tokens, axis=0)
    x = lax.scan(lambda x, layer: (x + jnp.tanh(x @ layer) @ layer.T, None), x, layers)[0]
    return x.sum()


def test_cost_in_a_loop_is_traced_to_a_source_line_before_it():
    arguments = array((4096, 256), ",x"), array((6, 256, 512), ",x"), array((8192,), "x", jnp.int32)
    lowered = lower(language_model, *arguments)
    report = shardfold.report(lowered)
    first = report.findings[0]
    assert (first.kind, first.origin.op) == ("lost-axis", "stablehlo.gather")
    assert first.origin.source.line == line_of(language_model, "jnp.take")
    assert first.sent_bytes > 0.95 * report.sent_bytes
    assert "stablehlo.gather" in str(shardfold.explain(lowered, first.tensor.value))


def test_weights_that_give_way_to_the_batch_are_no_finding():
    def layers(x, weights):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x

    report = shardfold.report(lower(layers, array((1 << 16, 512), "xy"), [array((512, 512), "xy")] * 3))
    assert report.findings == ()
    (gathers,) = report.collectives
    assert (gathers.kind, gathers.count_in_program, gathers.tensor.argument) == ("all-gather", 3, "weights[0]")
    assert gathers.origin.source.line == line_of(layers, "x @ weight")


def test_op_inside_a_function_of_jax_gets_the_line_of_its_call():
    def normalized(x):
        return jax.nn.log_softmax(x)

    report = shardfold.report(lower(normalized, array(BIG, ",x")))
    assert {group.origin.source.line for group in report.collectives} == {line_of(normalized, "log_softmax")}


def test_missing_rule_goes_once_it_is_given():
    lowered = lower(lambda a: jax.ffi.ffi_call("kernel", jax.ShapeDtypeStruct(BIG, a.dtype))(a), array(BIG, "xy"))
    first = shardfold.report(lowered).findings[0]
    assert (first.kind, first.title) == ("missing-rule", "@kernel has no sharding rule")
    assert first.sent_bytes == 2048 * 2048 * 4 * 7 / 8
    # XLA reads no rules, and so still gathers until the kernel is put in a manual computation.
    rules = {"kernel": "ij -> ij"}
    assert shardfold.report(lowered, rules=rules).findings[0].kind == "gathered-dimension"
    shardfold.optimize(module := shardfold.load(lowered), rules=rules)
    assert shardfold.report(module, rules=rules).findings == ()


def test_replicated_tensor():
    (finding,) = shardfold.report(lower(lambda a, b: a.sum() * b, array(BIG, "y"), array((8,)))).findings
    assert (finding.kind, finding.tensor.argument, finding.tensor.copies) == ("replicated-tensor", "a", 4)
    assert finding.wasted_memory_bytes == 2048 * 2048 * 4 / 2 * 3 / 4


def test_manual_axes_are_not_replication():
    function = jax.shard_map(lambda a: a @ a.T, mesh=MESH, in_specs=spec("xy"), out_specs=spec("xy"))
    assert shardfold.report(lower(function, array((1 << 14, 2048), "xy"))).findings == ()


def test_padded_size():
    report = shardfold.report(lower(lambda a: jnp.cumsum(constrain(a, "xy"), 1).sum(), array((9, 64))))
    (finding,) = (finding for finding in report.findings if finding.kind == "uneven-size")
    assert finding.title == "a dimension of 9 does not divide by x*y (8 ways)"
    assert "pads it to 16" in finding.detail


def test_argument_that_loses_its_split():
    (finding,) = shardfold.report("""
        sdy.mesh @mesh = <["x"=4]>
        func.func @main(%a: tensor<7xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) { return }
    """).findings
    assert (finding.kind, finding.wasted_memory_bytes) == ("uneven-size", (7 - 2) * 4)
    assert "is [-] and not [x]" in finding.detail


def test_repeated_compute_counts_the_idle_share():
    report = shardfold.report(lower(jnp.matmul, array(BIG, "y"), array(BIG)), hardware="ring")
    assert kinds(report)[0] == "repeated-compute"
    assert report.findings[0].seconds == pytest.approx(report.compute_seconds * 3 / 4)
