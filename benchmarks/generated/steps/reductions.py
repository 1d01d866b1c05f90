"""Reductions, windows, prefix sums and orderings."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.generated.draft import Draft
from benchmarks.generated.steps.table import along, step


@step(3, is_nestable=True)
def reduce(draft: Draft, x: Array) -> Array:
    axes = tuple({draft.axis(x), draft.axis(x)})
    if draft.chance(0.6):
        reduced = draft.pick(jnp.mean, jnp.var, jax.nn.logsumexp)(x, axes, keepdims=True)
    else:
        reduced = draft.pick(jnp.max, jnp.min)(draft.scores(x), axes, keepdims=True)
    draft.also_return(reduced.squeeze(axes))
    return x - jnp.tanh(reduced)


@step(2, is_nestable=True)
def normalize(draft: Draft, x: Array) -> Array:
    axis = draft.pick(-1, draft.axis(x))
    if draft.chance(0.5):
        return jax.nn.softmax(x, axis)
    return x * lax.rsqrt(jnp.mean(x * x, axis, keepdims=True) + 0.1)


@step(1, is_nestable=True, has_gradient=False)
def reduce_from_a_value(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    initial = draft.weight() if draft.chance(0.3) else jnp.asarray(1.5, x.dtype)
    combine, operand = draft.pick((lax.add, x), (lax.add, x), (lax.max, x), (lax.mul, 1 + jnp.tanh(x) / 8))
    reduced = lax.reduce(operand, initial, combine, [axis])
    draft.also_return(reduced)
    return x + jnp.expand_dims(reduced, axis) / x.shape[axis]


@step(1, is_nestable=True)
def argmax(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    best = draft.pick(jnp.argmax, jnp.argmin)(draft.scores(x), axis)
    draft.also_return(best)
    return x + jax.nn.one_hot(best, x.shape[axis], axis=axis, dtype=x.dtype)


@step(2, is_nestable=True)
def sort(draft: Draft, x: Array) -> Array:
    axis = draft.pick(x.ndim - 1, draft.axis(x))
    if draft.chance(0.5) and not draft.is_differentiating:
        return jnp.sort(x, axis)
    keys = draft.indices(*x.shape, bound=x.shape[axis])
    return jnp.take_along_axis(x, jnp.argsort(keys, axis), axis)


@step(2, is_nestable=True)
def top_k(draft: Draft, x: Array) -> Array:
    values, indices = lax.top_k(draft.scores(x), min(draft.pick(1, 2, 4, 8), x.shape[-1]))
    draft.also_return(values)
    draft.also_return(indices)
    return x * jax.nn.sigmoid(x - values[..., -1:])


@step(2, is_nestable=True)
def prefix_sum(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    sums = (lax.cumsum,) if draft.is_differentiating else (lax.cumsum, lax.cumsum, lax.cummax, lax.cumlogsumexp)
    return draft.pick(*sums)(x, axis, reverse=draft.chance(0.25)) * x.shape[axis] ** -0.5


def _pooled(draft: Draft, x: Array) -> Array:
    axes = range(1, x.ndim - 1) if draft.chance(0.6) and x.ndim > 2 else [draft.axis(x)]
    size, stride = draft.pick((2, 2), (3, 2), (3, 1), (4, 1))
    window, strides = ([each if axis in axes else 1 for axis in range(x.ndim)] for each in (size, stride))
    padding = draft.pick("SAME", "VALID" if min(x.shape[axis] for axis in axes) >= size else "SAME")
    if draft.chance(0.5):
        return lax.reduce_window(draft.scores(x), -np.inf, lax.max, window, strides, padding)
    return lax.reduce_window(x, 0.0, lax.add, window, strides, padding) / size ** len(axes)


@step(2)
def pool(draft: Draft, x: Array) -> Array:
    return _pooled(draft, x)


@step(1, is_nestable=True, has_gradient=False)
def gradient_of_pool(draft: Draft, x: Array) -> Array:
    return x + jax.grad(lambda x: jnp.sin(_pooled(draft, x)).sum())(x)


@step(1, has_gradient=False)
def dilated_window(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    window, strides, spread, dilation = (along(x, axis, draft.pick(low, low + 1), 1) for low in (2, 1, 1, 1))
    padding = along(x, axis, draft.pick((2, 2), (4, 0), (1, 3)), (0, 0))
    return lax.reduce_window(x, 0.0, lax.add, window, strides, padding, spread, dilation)
