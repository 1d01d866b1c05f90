"""Steps that move elements to places known at compile time."""

import jax.numpy as jnp
from jax import Array, lax

from benchmarks.generated.draft import Draft
from benchmarks.generated.steps.table import along, resized, rounded_up, step


@step(3)
def pad(draft: Draft, x: Array) -> Array:
    widths = along(x, draft.axis(x), draft.pick((1, 1), (2, 2), (3, 0), (0, 1), (4, 4), (2, 5)), (0, 0))
    copying = ("constant", "edge", "reflect", "symmetric", "wrap")
    computing = (
        ("linear_ramp", "mean") if draft.is_differentiating else ("linear_ramp", "mean", "maximum", "minimum", "median")
    )
    return jnp.pad(x, widths, draft.pick(*copying, *copying, *computing))


@step(2)
def pad_and_crop(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    low, high, interior = draft.pick(-2, -1, 0, 1, 3), draft.pick(-3, -1, 0, 2), draft.pick(0, 1, 1, 2)
    if x.shape[axis] < 6:
        low, high = abs(low), abs(high)
    return lax.pad(x, jnp.asarray(draft.pick(0, 1.5), x.dtype), along(x, axis, (low, high, interior), (0, 0, 0)))


@step(3)
def static_slice(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    size = x.shape[axis]
    half = size // 2
    start, stop, stride = draft.pick(
        (0, half, 1), (half, size, 1), (1, size, 1), (0, size - 1, 1), (1, size - 2, 1), (0, size, 2), (1, size, 3)
    )
    return lax.slice_in_dim(x, start, stop, stride, axis) if size > 3 else x


@step(1)
def split_and_gate(draft: Draft, x: Array) -> Array:
    axis = draft.pick(x.ndim - 1, draft.axis(x))
    gate, value = jnp.split(rounded_up(x, axis, 2), 2, axis)
    return jnp.tanh(gate) * value


@step(2)
def concatenate(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    size = x.shape[axis]
    other = draft.data(*resized(x.shape, axis, draft.pick(1, size // 2, size)))
    return jnp.concatenate(draft.pick([x, other], [other, x], [other, x, other]), axis)


@step(3)
def reshape(draft: Draft, x: Array) -> Array:
    merged, parts = draft.pick(0, max(x.ndim - 3, 0)), draft.pick(2, 4, 8)
    if (draft.chance(0.5) and x.ndim == 3) or x.ndim == 4:
        return lax.collapse(x, merged, merged + 2)
    axis = draft.pick(0, x.ndim - 1)
    x = rounded_up(x, axis, parts)
    return x.reshape(*x.shape[:axis], parts, -1, *x.shape[axis + 1 :])


@step(2, ranks=[3, 4])
def transpose(draft: Draft, x: Array) -> Array:
    # A product's weight is the square of the last dimension, so only one of about its size may take its place.
    return jnp.swapaxes(x, *draft.pick((0, 1), (1, 2) if x.ndim == 4 else (0, 1)))


@step(1, ranks=[3], is_nestable=True)
def mix_tokens(draft: Draft, x: Array) -> Array:
    return draft.constrained(jnp.tanh(x.mT * draft.weight(x.shape[1]))).mT


@step(1, is_nestable=True)
def flip(draft: Draft, x: Array) -> Array:
    return jnp.flip(x, tuple({draft.axis(x), draft.axis(x)}))


@step(2, is_nestable=True)
def roll(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    size = x.shape[axis]
    shift = draft.indices(bound=size) if draft.chance(0.2) else draft.pick(1, -1, 3, size // 2)
    return x - jnp.roll(x, shift, axis) if draft.chance(0.5) else jnp.roll(x, shift, axis)


@step(1)
def repeat(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    return jnp.repeat(x, 2, axis) if draft.chance(0.5) else jnp.tile(x, along(x, axis, 2, 1))


@step(1, is_nestable=True)
def set_static(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    size = x.shape[axis]
    where = along(x, axis, draft.pick(0, -1, size // 2, slice(size // 2, None), slice(None, None, 2)), slice(None))
    return draft.pick(x.at[where].set, x.at[where].add)(draft.data(*x[where].shape))
