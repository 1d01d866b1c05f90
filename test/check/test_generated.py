"""A quick run of the sweep in benchmarks/generated."""

import os
import re
from contextlib import closing

import pytest

from benchmarks.generated.cases import first_mismatch, load_case
from benchmarks.generated.programs import generate
from benchmarks.generated.sweep import REWRITES, sweep
from benchmarks.generated.worker import CallError, Worker

# Chosen for programs that meet faults of XLA. A new step changes what a seed gives; test_xla_faults.py stays.
SEEDS = [1, 3, 10, 18, 41, 44]


@pytest.fixture(scope="module")
def worker():
    with closing(Worker(300)) as worker:
        yield worker


def test_rewrites_keep_the_results(worker, tmp_path):
    verdicts = list(sweep(SEEDS, list(REWRITES), worker, tmp_path))
    assert [str(verdict) for verdict in verdicts if verdict.is_failure] == []
    assert len(verdicts) == len(SEEDS) * len(REWRITES)


def test_a_changed_program_is_caught(tmp_path):
    case = load_case(18, tmp_path)
    assert first_mismatch(case.text, case.trials[:1]) is None
    assert "elements differ" in first_mismatch(case.text.replace("stablehlo.tanh", "stablehlo.sine"), case.trials[:1])


def test_the_worker_outlives_an_abort(worker):
    with pytest.raises(CallError, match="abort: status 3"):
        worker.call(os._exit, 3)
    assert worker.call(abs, -1) == 1


@pytest.mark.parametrize("seed", range(10))
def test_a_seed_has_the_same_steps_at_both_scales(seed):
    small, realistic = generate(seed, "small"), generate(seed, "realistic")
    assert small.step_names == realistic.step_names
    assert not re.search("lapack|cusolver", realistic.text)
