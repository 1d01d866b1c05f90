"""Gains are judged by what XLA's partitioner emits."""

import dataclasses
import os
import re
import subprocess

import jax
import jax.numpy as jnp
import pytest

import shardfold
from benchmarks.harness import CORPUS
from benchmarks.xla_judge import measure
from examples import language_model
from shardfold.passes.cost.hardware import find_hardware
from support.engines import needs_reference
from support.jax_programs import array, constrain, lower
from support.random_programs import random_program

CASES = sorted(path for path in (CORPUS / "cases").glob("*.mlir") if not path.stem.endswith(".better"))
TIED_EMBEDDING = CORPUS / "cases" / "tied_embedding.mlir"


def optimized(source, hardware="ring", memory=None, **options):
    return shardfold.optimize(shardfold.load(source), hardware, memory, **options)


def ring_with(memory):
    return dataclasses.replace(find_hardware("ring"), memory=memory)


def verdict_on(result):
    return measure(shardfold.export(result.module))


def mlp(x, up, down):
    return jnp.tanh(x @ up) @ down


def fsdp_mlp(rows):
    return lower(mlp, array((rows, 1024), "xy"), array((1024, 1024), "xy"), array((1024, 1024), "xy"), out="xy")


@needs_reference
@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_cases_keep_up_with_their_twins(case):
    twin = measure(case.with_suffix(".better.mlir"))
    assert verdict_on(optimized(case, advice=False)).step_seconds <= 1.02 * twin.step_seconds


@needs_reference
@pytest.mark.parametrize("name", ["tied_embedding", "fused_qkv", "two_axis_move"])
def test_the_advice_alone_brings_most_of_the_saving(name):
    case = CORPUS / "cases" / f"{name}.mlir"
    before, whole = measure(case).step_seconds, verdict_on(optimized(case)).step_seconds
    assert before - verdict_on(optimized(case, only_advice=True)).step_seconds >= 0.9 * (before - whole) > 0


def test_advice_names_the_source_line():
    def lookup(table, ids):
        embedded = jnp.take(table, ids, 0)  # a call of a helper, whose ops have no source of their own
        return (jnp.tanh(embedded) @ table.T).sum()

    result = optimized(lower(lookup, array((4096, 256), "y,x"), array((64, 128), "x", jnp.int32)))
    lines = {constraint.place.line - lookup.__code__.co_firstlineno for constraint in result.advice.constraints}
    assert lines and lines <= {1, 2}
    assert "test_optimize.py:" in str(result)
    assert "jax.lax.with_sharding_constraint(" in str(result)


@needs_reference
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda a: jnp.roll(a, 1, 0), id="roll"),
        pytest.param(lambda a: jnp.diff(a, axis=0).sum(), id="uneven result of a call"),
        pytest.param(lambda a: a + a[3], id="one row"),
        pytest.param(lambda a: jnp.pad(a, ((1, 1), (0, 0), (0, 0)), "edge")[2:], id="ops that XLA drops"),
        pytest.param(lambda a: jax.jit(jnp.linalg.cholesky)(a) + jax.jit(jnp.linalg.inv)(a), id="shared reshard"),
    ],
)
def test_neither_rewrite_spoils_what_xla_does_well(function):
    lowered = lower(function, array((64, 64, 64), "x,y"))
    shardfold.propagate(propagated := shardfold.load(lowered))
    before = measure(shardfold.load(lowered)).step_seconds
    assert measure(shardfold.export(propagated)).step_seconds <= before
    assert verdict_on(optimized(lowered)).step_seconds <= before


def test_one_constraint_is_advised_where_one_will_do():
    (constraint,) = optimized(language_model.lower(), "tpu-v5p").advice.constraints
    assert (constraint.op, str(constraint.sharding)) == ("stablehlo.gather", '[{"data"}, {}, {}]')


def test_results_do_not_change():
    assert shardfold.check(optimized(TIED_EMBEDDING, advice=False).module, against=TIED_EMBEDDING)


def test_the_plan_follows_the_sizes():
    weight_bytes = 1024 * 1024 * 4
    assert verdict_on(optimized(fsdp_mlp(8))).sent_bytes < weight_bytes / 10  # activations move
    assert verdict_on(optimized(fsdp_mlp(4096))).sent_bytes == 2 * weight_bytes * 7 // 8  # weights move


def test_a_constraint_holds_even_where_it_is_dear():
    def gathered(x, up, down):
        return constrain(jnp.tanh(x @ up), ",") @ down

    arguments = array((8, 1024), "xy"), array((1024, 1024), "xy"), array((1024, 1024), "xy")
    result = optimized(lower(gathered, *arguments, out="xy"))
    assert result.is_planned
    after_tanh = str(result.module).partition("stablehlo.tanh")[2].partition("stablehlo.dot_general")[0]
    assert "<@mesh, [{}, {}]>" in after_tanh
    assert [str(each.layout) for each in result.argument_shardings] == [str(result.result_shardings[0].layout)] * 3


def test_a_good_program_gets_what_propagate_gives():
    lowered = lower(mlp, array((4096, 64), "xy"), array((64, 64)), array((64, 64)))
    with pytest.warns(shardfold.ShardfoldWarning, match="what `propagate` gives"):
        result = optimized(lowered)
    shardfold.propagate(propagated := shardfold.load(lowered))
    assert str(result.module) == str(propagated)
    assert "what `propagate` gives" in str(result)


def test_the_default_limit_is_the_devices_memory():
    roomy = optimized(fsdp_mlp(1024), advice=False).after.peak_memory_bytes
    result = optimized(fsdp_mlp(1024), ring_with(roomy - 1), advice=False)
    assert result.after.peak_memory_bytes <= result.memory_limit == roomy - 1
    assert not result.notices


def test_when_nothing_fits_the_device_the_leanest_plan_says_so():
    with pytest.warns(shardfold.ShardfoldWarning, match="does not fit in a device's 1.* leanest plan"):
        result = optimized(fsdp_mlp(8), ring_with(1000), advice=False)
    assert result.after.peak_memory_bytes < result.before.peak_memory_bytes / 2


def test_only_advice_never_writes_the_whole_plan():
    with pytest.warns(shardfold.ShardfoldWarning, match="advice only adds constraints"):
        result = optimized(TIED_EMBEDDING, only_advice=True, constraints_as_hints=True)
    shardfold.propagate(propagated := shardfold.load(TIED_EMBEDDING))
    assert str(result.module) == str(propagated)


def test_a_constraint_within_a_shift_is_planned():
    def rotated(x, w):
        halves = constrain(x[:, -1:], "x,"), constrain(x[:, :-1], "x,")
        return jnp.concatenate(halves, 1) @ w

    lowered = lower(rotated, array((16, 1024), "x"), array((1024, 1024), "xy"))
    result = optimized(lowered, advice=False)
    assert result.is_planned and shardfold.check(result.module, against=lowered)


def test_an_op_with_both_split_and_summed_results_is_planned():
    source = """
    sdy.mesh @mesh = <["x"=2]>
    func.func @main(%x: tensor<16x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %g: tensor<6xf32>)
        -> tensor<16x6xf32> {
      %y, %m, %v = "stablehlo.batch_norm_training"(%x, %g, %g) <{epsilon = 1.0e-3 : f32, feature_index = 1 : i64}>
        : (tensor<16x6xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<16x6xf32>, tensor<6xf32>, tensor<6xf32>)
      return %y : tensor<16x6xf32>
    }"""
    assert shardfold.check(shardfold.plan(shardfold.load(source), "ring").module, against=source)


def test_when_nothing_fits_the_module_is_as_it_was():
    module = shardfold.load(TIED_EMBEDDING)
    text = str(module)
    with pytest.raises(shardfold.ShardfoldError, match="largest tensors"):
        shardfold.optimize(module, "ring", "1kB")
    assert str(module) == text


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_verify_keep_their_annotations_and_can_be_fed_back(seed):
    def split_arguments(module):
        header = re.search(r"func.func @main\((.*?)\) ->", str(module))[1]
        return re.findall(r'%arg\d+: tensor<\w+> {sdy.sharding = #sdy.sharding<[^>]*{"[^>]*>', header)

    module = shardfold.load(random_program(seed))
    shardfold.propagate(propagated := shardfold.load(module))
    shardfold.optimize(module, "ring")
    module.operation.verify()
    # Priced afresh from what was written, as the result's own figures are those that let the plan through.
    after, before = (shardfold.report(shardfold.export(each), hardware="ring") for each in (module, propagated))
    assert after.step_seconds <= before.step_seconds
    assert split_arguments(module) == split_arguments(propagated)
    shardfold.optimize(shardfold.export(module), "ring").module.operation.verify()


@pytest.mark.parametrize("verb", [["optimize"], ["plan", "--ignore-annotations"]], ids=lambda verb: verb[0])
def test_the_command_gives_one_output_whatever_the_hash_seed(verb):
    runs = [
        subprocess.run(
            ["shardfold", *verb, TIED_EMBEDDING, "--hardware", "h100"],
            env=os.environ | {"PYTHONHASHSEED": seed},
            capture_output=True,
            text=True,
            check=True,
        )
        for seed in "12"
    ]
    assert (runs[0].stdout, runs[0].stderr) == (runs[1].stdout, runs[1].stderr)
    assert "shardfold.rewritten" in runs[0].stdout and "times as fast" in runs[0].stderr
    assert "modelled for h100" in runs[0].stderr
