"""A training step that other processes can import, with or without shardfold."""

import jax
import jax.numpy as jnp
import numpy as np


def shapes(batch=64):
    def shaped(*shape):
        return jax.ShapeDtypeStruct(shape, "f4")

    layers = [{"up": shaped(256, 4096), "down": shaped(4096, 256), "scale": shaped(256)} for _ in range(3)]
    return {"layers": layers}, shaped(batch, 256)


def arrays():
    random = np.random.default_rng(0)
    return jax.tree.map(lambda each: random.normal(0, 0.05, each.shape).astype("f4"), shapes())


def loss(params, batch):
    for layer in params["layers"]:
        batch += jnp.tanh(batch * layer["scale"] @ layer["up"]) @ layer["down"]
    return jnp.square(batch).sum(1).mean()


def step(params, batch):
    value, gradients = jax.value_and_grad(loss)(params, batch)
    return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, params, gradients), value
