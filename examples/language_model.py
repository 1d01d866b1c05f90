"""Prints a training step for 256 devices, in which the embedding lookup takes the batch's axis away.

python examples/language_model.py > model.mlir
shardfold report model.mlir --html report.html
"""

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

BATCH, LENGTH, WIDTH, HIDDEN, VOCABULARY, LAYERS = 256, 1024, 4096, 16384, 32768, 6


def loss(params, tokens):
    x = params["embedding"][tokens]
    for layer in params["layers"]:
        hidden = jax.nn.gelu(x @ layer["up"])
        x = x + hidden @ layer["down"]
    logits = x @ params["embedding"].T
    targets = jax.nn.one_hot(tokens, VOCABULARY, dtype=logits.dtype)
    return -(jax.nn.log_softmax(logits) * targets).mean()


def train_step(params, tokens):
    gradients = jax.grad(loss)(params, tokens)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, params, gradients)


def lower():
    mesh = AbstractMesh((32, 8), ("data", "model"), axis_types=(AxisType.Auto,) * 2)

    def array(shape, *axes, dtype=jnp.bfloat16):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, PartitionSpec(*axes)))

    layer = {"up": array((WIDTH, HIDDEN), "data", "model"), "down": array((HIDDEN, WIDTH), "model", "data")}
    params = {"embedding": array((VOCABULARY, WIDTH), "model", "data"), "layers": [layer] * LAYERS}
    tokens = array((BATCH, LENGTH), "data", dtype=jnp.int32)
    return jax.jit(train_step, donate_argnums=0).trace(params, tokens).lower(lowering_platforms=("tpu",))


if __name__ == "__main__":
    print(lower().as_text(debug_info=True))
