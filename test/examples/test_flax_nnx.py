import numpy as np
import pytest

import shardfold

nnx = pytest.importorskip("flax.nnx")
pytest.importorskip("optax")

from examples import flax_nnx  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:the result is what `propagate` gives")


@pytest.mark.parametrize("train", [flax_nnx.train_in_place, flax_nnx.train_with_a_plan])
def test_it_learns_as_with_nnx_jit(train):
    step, arguments = nnx.jit(flax_nnx.train_step), flax_nnx.create()
    expected = [float(step(*arguments)) for _ in range(3)]
    assert expected[2] < 0.9 * expected[0]
    np.testing.assert_allclose(train(3), expected, rtol=1e-4)


def test_a_step_through_nnx_jit_is_rewritten():
    modules = []
    shardfold.jax.jit(flax_nnx.train_step, through=nnx.jit, rewrite=modules.append)(*flax_nnx.create())
    assert len(modules) == 1


def test_updates_that_would_be_lost_are_an_error():
    with pytest.raises(shardfold.ShardfoldError, match=r"train_step updates 14 variables.*through=nnx.jit"):
        shardfold.jax.jit(flax_nnx.train_step)(*flax_nnx.create())


def test_a_model_that_is_only_read_needs_no_nnx_jit():
    model, _, batch = flax_nnx.create()
    np.testing.assert_allclose(shardfold.jax.jit(flax_nnx.Model.__call__)(model, batch), model(batch), atol=1e-5)


def test_a_step_that_returns_nothing_cannot_be_rewritten():
    def silent_step(*arguments):
        flax_nnx.train_step(*arguments)

    with pytest.raises(shardfold.ShardfoldError, match="has to return an array"):
        shardfold.jax.jit(silent_step, through=nnx.jit)(*flax_nnx.create())
