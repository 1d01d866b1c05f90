"""Holds the model of the GPU pipeline to what that compiler makes of a module."""

from importlib.util import find_spec

import jax.numpy as jnp
import pytest

import shardfold
from benchmarks.gpu_judge import measure
from benchmarks.harness import CORPUS
from support.jax_programs import array, constrain, lower

pytestmark = pytest.mark.skipif(not find_spec("jax_cuda13_plugin"), reason='needs pip install ".[gpu]"')


def habits(wide, rows):
    """Gathers after a narrowing conversion, and slices a sum after a transpose."""
    summed = constrain(constrain(rows.T @ jnp.sin(rows), "").T, "")
    return constrain(wide.astype(jnp.bfloat16), ""), constrain(summed, "x")


@pytest.mark.parametrize(
    "source",
    [
        lambda: lower(habits, array((1024, 1024), "x"), array((1024, 2048), "x")),
        lambda: CORPUS / "maxtext" / "llama3_70b_prefill.mlir.xz",
    ],
    ids=["habits", "prefill"],
)
def test_sent_bytes_and_step_time(source):
    ours, compiled = shardfold.report(source(), hardware="h100"), measure(source())
    assert ours.sent_bytes == pytest.approx(compiled.sent_bytes, rel=0.01)
    assert ours.step_seconds == pytest.approx(compiled.step_seconds, rel=0.15)
