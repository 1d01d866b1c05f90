"""`--compile`, against the real compilers. Those for GPUs need the `gpu` extra."""

import json
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

import shardfold
from shardfold import ShardfoldError, ShardfoldWarning
from shardfold.passes.compiling import targets
from shardfold.passes.compiling.isolation import call_isolated
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.pipeline.verbs import confirming

ROOT = Path(__file__).parents[2]
MLP = ROOT / "examples" / "mlp.mlir"
BADLY_SHARDED = ROOT / "benchmarks" / "corpus" / "cases" / "microbatch_scan.mlir"

needs_gpu_compiler = pytest.mark.skipif(not find_spec("jax_cuda13_plugin"), reason='needs pip install ".[gpu]"')


@pytest.mark.parametrize(
    "hardware", ["cpu", *(pytest.param(name, marks=needs_gpu_compiler) for name in ("h100", "a100", "t4", "gb200"))]
)
def test_report_has_the_compilers_figures(hardware):
    report = shardfold.report(MLP, hardware=hardware, compile=True)
    compiled = json.loads(report.to_json())["compiled"]
    [collective] = compiled["collectives"]
    assert [collective[key] for key in ("kind", "axes", "group_size", "times")] == ["all-reduce", ["model"], 2, 1]
    assert compiled["sent_bytes"] == report.sent_bytes == 16 * 128 * 4
    assert compiled["flops"] == report.flops
    assert compiled["peak_memory_bytes"] >= 4 * (2 * 16 * 128 + 128 * 256 + 256 * 128)
    assert compiled["step_seconds"] == pytest.approx(compiled["compute_seconds"] + collective["seconds"], rel=1e-4)
    assert "Compiled memory" in repr(report) and f"Collectives from {compiled['compiler']}" in repr(report)


def test_budgets_judge_the_compilers_figures():
    command = ["shardfold", "report", MLP, "--hardware", "cpu", "--compile", "--memory", "1kB"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3 and "the compiled peak memory" in done.stderr


@needs_gpu_compiler
def test_optimize_wins_on_the_gpu_compiler():
    result = shardfold.optimize(shardfold.load(BADLY_SHARDED), "h100", compile=True, advice=False)
    assert result.is_planned and result.compiled_after.step_seconds < result.compiled_before.step_seconds
    assert "By XLA's GPU compiler" in repr(result)


@needs_gpu_compiler
def test_a_plan_for_two_nodes_is_compiled_alone():
    result = shardfold.plan(shardfold.load(MLP), "h100", devices=16, ignore_annotations=True, compile=True)
    assert result.compiled_before is None and result.compiled_after.flops == result.after.flops


@pytest.mark.parametrize(("hardware", "advice"), [("h100", r'pip install "\.\[gpu\]"'), ("tpu-v5p", r"jax\[tpu\]")])
@pytest.mark.parametrize("verb", [shardfold.report, shardfold.optimize, shardfold.plan])
def test_a_missing_compiler_says_what_to_install(verb, hardware, advice, monkeypatch):
    monkeypatch.setattr(targets, "_version", {"jax": "0.12.2", "jaxlib": "0.12.2"}.get)
    with pytest.raises(ShardfoldError, match=rf"\A[^\n]*{advice}[^\n]*\Z"):
        verb(shardfold.load(MLP), hardware=hardware, compile=True)


def test_an_abort_is_an_error():
    with pytest.raises(ShardfoldError, match="XLA crashed"):
        call_isolated(os.abort)


def answer_with(monkeypatch, *answers):
    """Stands in for the compiler, with seconds and bytes for the original and then the rewrite. None fails."""
    remaining = iter(answers)

    def measure(*arguments):
        if (answer := next(remaining)) is None:
            raise ShardfoldError("XLA crashed on the module")
        return Compiled("a compiler", int(answer[1]), answer[0], 0, 0, 0, ())

    monkeypatch.setattr(confirming, "measure", measure)


@pytest.mark.parametrize("verb", [shardfold.optimize, shardfold.plan])
@pytest.mark.parametrize(
    ("after", "reason"), [((1, 1), "does not win"), ((0.5, 2e9), "over the limit"), (None, "the rewrite fails")]
)
def test_a_rewrite_that_loses_is_undone(verb, after, reason, monkeypatch):
    answer_with(monkeypatch, (1, 1), after)
    with pytest.warns(ShardfoldWarning, match=reason):
        result = verb(shardfold.load(BADLY_SHARDED), "ring", "1GB", compile=True)
    shardfold.propagate(expected := shardfold.load(BADLY_SHARDED))
    assert not result.is_planned and str(result.module) == str(expected)
    assert len(result.argument_shardings) == 3


@pytest.mark.filterwarnings("ignore::shardfold.ShardfoldWarning")
@pytest.mark.parametrize(("before", "after"), [((1, 1), (0.9, 9)), ((1, 2e9), (5, 1)), (None, (5, 1))])
def test_a_rewrite_that_wins_is_kept(before, after, monkeypatch):
    answer_with(monkeypatch, before, after)
    assert shardfold.optimize(shardfold.load(BADLY_SHARDED), "ring", "1GB", compile=True, advice=False).is_planned


@pytest.mark.parametrize(("answer", "message"), [((1, 2e9), "nothing fits in 1 GB"), (None, "XLA crashed")])
def test_a_failure_leaves_the_module_as_it_was(answer, message, monkeypatch):
    answer_with(monkeypatch, answer, answer)
    module = shardfold.load(BADLY_SHARDED)
    with pytest.raises(ShardfoldError, match=message):
        shardfold.optimize(module, "ring", "1GB", compile=True, advice=False)
    assert str(module) == str(shardfold.load(BADLY_SHARDED))


def test_the_compiler_overrules_an_estimate_that_nothing_fits(monkeypatch):
    answer_with(monkeypatch, (1, 10), (0.5, 10))
    result = shardfold.optimize(shardfold.load(BADLY_SHARDED), "ring", 100, compile=True, advice=False)
    assert (result.is_planned, result.memory_limit) == (True, 100)
