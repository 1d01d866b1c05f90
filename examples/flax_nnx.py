"""Trains a Flax NNX model with optax in two ways: updated in place, and with shardings chosen by a plan."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import shardfold

BATCH, WIDTH, HIDDEN = 64, 256, 1024


class Model(nnx.Module):
    def __init__(self, rngs):
        self.up = nnx.Linear(WIDTH, HIDDEN, rngs=rngs)
        self.down = nnx.Linear(HIDDEN, WIDTH, rngs=rngs)

    def __call__(self, x):
        return self.down(nnx.gelu(self.up(x)))


def create():
    model = Model(nnx.Rngs(0))
    return (
        model,
        nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param),
        jax.random.normal(jax.random.key(1), (BATCH, WIDTH)),
    )


def train_step(model, optimizer, batch):
    loss, gradients = nnx.value_and_grad(lambda model: jnp.square(model(batch) - batch).mean())(model)
    optimizer.update(model, gradients)
    return loss


def train_in_place(steps):
    model, optimizer, batch = create()
    mesh = jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))
    batch = jax.device_put(batch, NamedSharding(mesh, PartitionSpec("data")))
    step = shardfold.jax.jit(train_step, through=nnx.jit)
    return [float(step(model, optimizer, batch)) for _ in range(steps)]


def pure_step(model, optimizer, batch):
    """Modules and optimizers are pytrees, so a function that returns them is plain JAX."""
    loss = train_step(model, optimizer, batch)
    return model, optimizer, loss


def train_with_a_plan(steps):
    model, optimizer, batch = create()
    plan = shardfold.jax.plan(pure_step, model, optimizer, batch, donate_argnums=(0, 1))
    step = shardfold.jax.jit(pure_step, plan=plan)
    model, optimizer, batch = plan.place(model, optimizer, batch)
    losses = []
    for _ in range(steps):
        model, optimizer, loss = step(model, optimizer, batch)
        losses.append(float(loss))
    return losses


if __name__ == "__main__":
    print(train_in_place(3), train_with_a_plan(3), sep="\n")
