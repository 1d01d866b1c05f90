"""A training step in MaxText's manner, on JAX's default mesh: FSDP and tensor parallelism on Explicit axes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import shardfold

LAYERS, WIDTH, HEADS, HEAD, HIDDEN, VOCABULARY, BATCH, LENGTH = 2, 128, 4, 32, 512, 256, 4, 8
WEIGHTS = {
    "table": ((VOCABULARY, WIDTH), P("tensor", "fsdp")),
    "scale": ((LAYERS, WIDTH), P()),
    "qkv": ((LAYERS, 3, WIDTH, HEADS, HEAD), P(None, None, "fsdp", "tensor")),
    "out": ((LAYERS, HEADS, HEAD, WIDTH), P(None, "tensor", None, "fsdp")),
    "up": ((LAYERS, 2, WIDTH, HIDDEN), P(None, None, "fsdp", "tensor")),
    "down": ((LAYERS, HIDDEN, WIDTH), P(None, "tensor", "fsdp")),
}
ROWS, BY_HEAD = P("fsdp"), P("fsdp", None, "tensor")


def normalized(x):
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


def rotated(x):
    angles = jnp.arange(LENGTH)[:, None, None] * 0.9 ** jnp.arange(HEAD)
    return x * jnp.cos(angles) + jnp.roll(x, HEAD // 2, -1) * jnp.sin(angles)


@jax.checkpoint
def layer(x, w):
    q, k, v = (jnp.einsum("bsd,dhk->bshk", normalized(x) * w["scale"], each, out_sharding=BY_HEAD) for each in w["qkv"])
    scores = jnp.einsum("bshk,bthk->bhst", rotated(q), rotated(k)) / HEAD**0.5
    attention = jax.nn.softmax(jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -1e9))
    x += jnp.einsum("bshk,hkd->bsd", jnp.einsum("bhst,bthk->bshk", attention, v), w["out"], out_sharding=ROWS)
    gate, up = (jnp.einsum("bsd,df->bsf", normalized(x), each, out_sharding=BY_HEAD) for each in w["up"])
    return x + jnp.einsum("bsf,fd->bsd", jax.nn.silu(gate) * up, w["down"], out_sharding=ROWS), None


def loss_of(weights, tokens):
    layers = {name: weight for name, weight in weights.items() if name != "table"}
    x, _ = jax.lax.scan(layer, weights["table"].at[tokens].get(out_sharding=ROWS), layers)
    logits = jnp.einsum("bsd,vd->bsv", normalized(x), weights["table"], out_sharding=BY_HEAD)
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(jnp.roll(tokens, -1, 1), VOCABULARY)).sum(-1).mean()


def train_step(state, tokens):
    weights, means, squares = state
    loss, gradients = jax.value_and_grad(loss_of)(weights, tokens)
    means = jax.tree.map(lambda mean, gradient: 0.9 * mean + 0.1 * gradient, means, gradients)
    squares = jax.tree.map(lambda square, gradient: 0.99 * square + 0.01 * gradient**2, squares, gradients)
    weights = jax.tree.map(lambda w, m, s: w - 1e-3 * (m / (jnp.sqrt(s) + 1e-3) + 0.1 * w), weights, means, squares)
    return (weights, means, squares), loss


def test_it_is_rewritten_and_trains_as_with_jax_jit():
    def train(jit):
        random = np.random.default_rng(0)

        def placed(make):
            return {name: jax.device_put(make(shape).astype("f4"), spec) for name, (shape, spec) in WEIGHTS.items()}

        state = placed(lambda shape: random.normal(0, 0.1, shape)), placed(np.zeros), placed(np.zeros)
        tokens = jax.device_put(random.integers(VOCABULARY, size=(BATCH, LENGTH), dtype="i4"), ROWS)
        step = jit(train_step, donate_argnums=0)
        sent = shardfold.report(step.lower(state, tokens)).sent_bytes
        for _ in range(2):
            state, loss = jax.block_until_ready(step(state, tokens))
        return sent, jax.tree.leaves((state, loss))

    with jax.set_mesh(jax.make_mesh((4, 2), ("fsdp", "tensor"), axis_types=(AxisType.Explicit,) * 2)):
        (sent, results), (plain_sent, expected) = train(shardfold.jax.jit), train(jax.jit)
    assert sent < 0.75 * plain_sent
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.sharding == wanted.sharding
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
