"""Makes the program of a seed, at either scale."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.generated.draft import Argument, Draft
from benchmarks.generated.steps import take_step

DEVICE_COUNT = 8

# The first argument, by scale: tokens, sequences and images. Small programs are run, realistic ones only compiled.
_SHAPES = [
    {"small": (32, 16), "realistic": (16384, 2048)},
    {"small": (24, 32), "realistic": (12288, 4096)},
    {"small": (8, 16, 16), "realistic": (16, 2048, 1024)},
    {"small": (8, 24, 8), "realistic": (32, 1536, 512)},
    {"small": (16, 8, 16), "realistic": (64, 512, 1024)},
    {"small": (8, 12, 16), "realistic": (8, 1500, 2048)},
    {"small": (8, 8, 8, 8), "realistic": (32, 64, 64, 256)},
    {"small": (4, 14, 16, 8), "realistic": (16, 126, 128, 128)},
]


class Program(NamedTuple):
    text: str
    arguments: list[Argument]
    step_names: list[str]


def generate(seed: int, scale: str) -> Program:
    """`scale` is "small" or "realistic". Both have the same mesh and, as far as the sizes allow, the same steps."""

    def forward(draft: Draft) -> list[jax.Array]:
        x = draft.data(*draft.pick(*_SHAPES)[scale])
        for _ in range(draft.pick(2, 2, 3) if draft.is_training else draft.pick(2, 2, 3, 3, 4, 5, 6)):
            x = take_step(draft, x)
        return [x, *draft.side_results]

    def main(*given: jax.Array) -> list[jax.Array]:
        def loss(variables: list[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
            replaced = dict(zip(trained, variables))
            results = forward(Draft(seed, is_small, [replaced.get(*each) for each in enumerate(given)]))
            return jnp.sin(results[0]).sum(), results

        if not draft.is_training:
            return forward(Draft(seed, is_small, given))
        gradients, results = jax.grad(loss, has_aux=True)([given[index] for index in trained])
        return results + gradients

    is_small = scale == "small"
    draft = Draft(seed, is_small)
    results = jax.eval_shape(lambda: forward(draft))
    trained = [index for index, each in enumerate(draft.arguments) if draft.is_training and not each.bound]
    out_shardings = [draft.sharding(each.shape, has_batch=True) if draft.chance(0.5) else None for each in results]
    out_shardings += [draft.arguments[index].sharding for index in trained]
    types = [jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=each.sharding) for each in draft.arguments]
    traced = jax.jit(main, out_shardings=out_shardings, keep_unused=True).trace(*types)
    return Program(traced.lower(lowering_platforms=(draft.platform,)).as_text(), draft.arguments, draft.step_names)


def make_inputs(arguments: Sequence[Argument], seed: int, *, is_in_range: bool) -> list[np.ndarray]:
    generator = np.random.default_rng([seed, is_in_range])

    def values(argument: Argument) -> np.ndarray:
        shape, bound = argument.shape, argument.bound
        if not bound:
            return generator.normal(0, argument.deviation, shape)
        valid = generator.choice(bound, shape, replace=not argument.is_distinct)
        if is_in_range:
            return valid
        # JAX wraps a negative index round once, which would make two distinct ones equal.
        stray = valid + generator.choice([bound, 1000 * bound, -2 * bound], shape)
        if not argument.is_distinct:
            stray = np.where(generator.random(shape) < 0.5, stray, generator.choice([-1, bound], shape))
        return np.where(generator.random(shape) < (0.5 if shape else 1), stray, valid)

    return [np.asarray(values(argument), argument.dtype) for argument in arguments]
