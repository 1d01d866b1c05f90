"""GShard's top-2 mixture-of-experts layer (arXiv:2006.16668), sharded by GShard's annotations alone.

XLA_FLAGS=--xla_force_host_platform_device_count=8 python examples/mixture_of_experts.py

Einsum letters: g groups of s tokens, e experts with c slots for each group, m model width, h hidden width.
"""

import jax
import jax.numpy as jnp

import shardfold
from shardfold.gshard import replicate, split

GROUPS, TOKENS, EXPERTS, WIDTH, HIDDEN = 8, 32, 8, 64, 256
CAPACITY = 2 * TOKENS // EXPERTS


def route(gates):
    """The weight of each token in each expert's slots. Second choices queue behind all first ones."""
    first = jax.nn.one_hot(gates.argmax(-1), EXPERTS)
    second = jax.nn.one_hot((gates * (1 - first)).argmax(-1), EXPERTS)
    shares = gates / (gates * (first + second)).sum(-1, keepdims=True)

    def seated(chosen, taken):
        slot = (taken + chosen.cumsum(1) - chosen).astype(jnp.int32)
        return (shares * chosen)[..., None] * jax.nn.one_hot(slot, CAPACITY)  # a slot past the capacity gives zeros

    return seated(first, 0) + seated(second, first.sum(1, keepdims=True))


def layer(weights, tokens):
    tokens = split(tokens, 0)
    gates = jax.nn.softmax(jnp.einsum("gsm,me->gse", tokens, replicate(weights["gate"])))
    combine = split(route(gates), 0)
    dispatch = split((combine > 0).astype(tokens.dtype), 0)
    inputs = split(jnp.einsum("gsec,gsm->egcm", dispatch, tokens), 0)  # an all-to-all, from groups to experts
    hidden = jax.nn.relu(jnp.einsum("egcm,emh->egch", inputs, split(weights["in"], 0)))
    outputs = split(jnp.einsum("egch,ehm->gecm", hidden, split(weights["out"], 0)), 0)  # and one back
    return jnp.einsum("gsec,gecm->gsm", combine, outputs)


def loss(weights, tokens):
    return jnp.square(layer(weights, tokens)).mean()


def arguments():
    shapes = {"gate": (WIDTH, EXPERTS), "in": (EXPERTS, WIDTH, HIDDEN), "out": (EXPERTS, HIDDEN, WIDTH)}
    *keys, last = jax.random.split(jax.random.key(0), 4)
    weights = {name: 0.1 * jax.random.normal(key, shape) for key, (name, shape) in zip(keys, shapes.items())}
    return weights, jax.random.normal(last, (GROUPS, TOKENS, WIDTH))


if __name__ == "__main__":
    step = shardfold.jax.jit(jax.value_and_grad(loss, argnums=(0, 1)), rewrite="propagate")
    print(shardfold.report(step.lower(*arguments())))
    print("loss:", step(*arguments())[0])
