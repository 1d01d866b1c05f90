"""On GPUs, `optimize` may partition a whole program so as to hide its collectives."""

import jax
import jax.numpy as jnp
import pytest

import shardfold
from support.jax_programs import array, constrain, lower


def step(weights, x):
    def loss(weights):
        def layer(x, pair):
            hidden = constrain(jnp.tanh(x @ pair[0]), "xy")
            return constrain(jnp.tanh(hidden @ pair[1]) @ pair[2], "xy"), None

        return jnp.square(jax.lax.scan(jax.checkpoint(layer), x, weights)[0]).mean()

    return jax.tree.map(lambda w, g: w - g, weights, jax.grad(loss)(weights))


@pytest.fixture
def slow_gpu(tmp_path):
    """On which tensors small enough to run take as long as a model's do."""
    path = tmp_path / "slow.toml"
    path.write_text('base = "h100"\nflops = 1e9\nlink_bandwidth = 1e7\n')
    return path


def lowered():
    return lower(
        lambda x, *weights: step(weights, x), array((1024, 32), "xy"), *[array((3, 32, 32), ",xy")] * 3, out=",xy"
    )


def barriers(module):
    return str(module).count("optimization_barrier")


def test_a_staged_program_hides_more_and_keeps_its_results(slow_gpu):
    original, module = shardfold.load(lowered()), shardfold.load(lowered())
    shardfold.optimize(module, slow_gpu, advice=False)
    assert str(module).count("sdy.manual_computation") == 1
    assert barriers(module) > barriers(original)
    before, after = (shardfold.report(each, hardware=slow_gpu) for each in (original, module))
    assert after.exposed_seconds / after.communication_seconds < before.exposed_seconds / before.communication_seconds
    assert shardfold.check(module, original)


def test_other_back_ends_are_not_staged(slow_gpu):
    slow_gpu.write_text(slow_gpu.read_text().replace("h100", "tpu-v5p"))
    shardfold.optimize(module := shardfold.load(lowered()), slow_gpu, advice=False)
    assert barriers(module) == barriers(shardfold.load(lowered()))
