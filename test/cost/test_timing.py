"""Fusion, combining and overlap, on hardware whose round figures make each time plain."""

import csv
import dataclasses
import json
from statistics import median

import jax.numpy as jnp
import pytest
from jax import lax

import shardfold
from benchmarks.harness import CORPUS
from shardfold.passes.cost.hardware import Hardware
from support.jax_programs import array, constrain, lower

N = 4096
BYTES = 4 * N * N  # of a whole matrix
ROWS, WHOLE = array((N, N), "x"), array((N, N))
# A product of ROWS takes 1 s, and gathering ROWS 0.75 s.
GPU = Hardware("round", flops=2 * N**3 / 4, link_bandwidth=BYTES, back_end="gpu")
# A pass over a whole matrix takes 1 s, and nothing else takes any time.
STREAMING = dataclasses.replace(GPU, flops=1e30, memory_bandwidth=BYTES)


def report(function, *arguments, hardware=GPU, out="x"):
    return shardfold.report(lower(function, *arguments, out=out), hardware=hardware)


def two_layers(a, w, v):
    return a @ w @ v


def test_a_weight_is_gathered_behind_the_layer_before():
    costs = report(two_layers, ROWS, ROWS, ROWS)
    assert (costs.compute_seconds, costs.communication_seconds, costs.exposed_seconds) == (2, 1.5, 0.75)
    assert json.loads(costs.to_json())["step_seconds"] == 2.75
    assert "750 ms hidden behind compute" in str(costs)


def test_the_cpu_overlaps_nothing():
    assert report(two_layers, ROWS, ROWS, ROWS, hardware=dataclasses.replace(GPU, back_end="cpu")).step_seconds == 3.5


def test_a_slow_collective_is_hidden_in_part():
    costs = report(two_layers, ROWS, WHOLE, ROWS, hardware=dataclasses.replace(GPU, link_bandwidth=BYTES / 2))
    assert [(each.seconds, each.exposed_seconds) for each in costs.collectives] == [(1.5, 0.5)]


def test_a_collective_between_two_products_is_exposed():
    costs = report(lambda a, w: constrain(constrain(a @ w, "x"), ",x") * 2, ROWS, WHOLE, out=",x")
    assert costs.exposed_seconds == costs.communication_seconds > 0


def test_nothing_overlaps_across_the_trips_of_a_loop():
    def scanned(a, stack):
        return lax.scan(lambda carry, w: (constrain(carry @ w, "x"), None), a, stack)[0]

    costs = report(scanned, ROWS, array((5, N, N), ",x"))
    assert (costs.compute_seconds, costs.exposed_seconds) == (5, 3.75)
    assert [(each.start_seconds, each.seconds) for each in costs.timeline] == [(0, 3.75), (3.75, 5)]


def test_a_branch_costs_its_dearest_arm():
    def branching(a, w, flag):
        return lax.cond(flag, lambda: a @ w @ w, lambda: a @ w)

    assert report(branching, ROWS, WHOLE, array((), dtype=bool)).step_seconds == 2


@pytest.mark.parametrize(
    ("function", "fixed_costs"),
    [(lambda a, b: (a.sum(), b.sum()), 1), (lambda a, b: (b * a.sum()).sum(), 2)],
    ids=["independent", "chained"],
)
def test_small_collectives_share_a_fixed_cost_unless_one_needs_the_other(function, fixed_costs):
    costs = report(function, ROWS, ROWS, hardware=dataclasses.replace(GPU, collective_latency=1), out="")
    assert costs.communication_seconds == pytest.approx(fixed_costs, rel=1e-5)


@pytest.mark.parametrize(
    ("function", "gpu", "tpu"),
    [
        (lambda a: jnp.tanh(a * 2 + 1), 2, 2),
        (lambda a: jnp.exp(a).sum(), 1, 1),
        (lambda a: a[: N // 2] * 2, 1, 1),
        (lambda a: (jnp.sin(a), jnp.sin(a)), 2, 2),
        (lambda a: jnp.tanh(jnp.sin(a) @ a), 7, 2),
    ],
    ids=["chain", "reduction", "slice", "repeat", "product"],
)
def test_passes_over_memory(function, gpu, tpu):
    for back_end, passes in (("gpu", gpu), ("tpu", tpu)):
        costs = report(function, WHOLE, hardware=dataclasses.replace(STREAMING, back_end=back_end), out="")
        assert costs.step_seconds == pytest.approx(passes, rel=1e-3)


def test_findings_are_ranked_by_exposed_time():
    def spectra(narrow, w, wide):
        return constrain(jnp.fft.fft(narrow, axis=0).real, "x") @ w, jnp.fft.fft(wide, axis=0).real

    costs = report(spectra, array((N, N // 2), "x"), array((N // 2, 2 * N)), ROWS)
    gathers = [each for each in costs.findings if each.kind == "gathered-dimension"]
    assert [(each.seconds, each.exposed_seconds) for each in gathers] == [(0.375, 0.375), (0.75, 0)]


def test_published_steps_on_tpus():
    errors = []
    with (CORPUS / "published" / "runs.csv").open() as table:
        for run in list(csv.DictReader(table))[::3]:
            program = CORPUS / "published" / f"{run['name']}.mlir.xz"
            costs = shardfold.report(
                program, hardware=run["hardware"], topology=run["topology"], slices=int(run["slices"])
            )
            errors.append(abs(costs.step_seconds / float(run["step_seconds"]) - 1))
    assert median(errors) < 0.06
    assert max(errors) < 0.12
