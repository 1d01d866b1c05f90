"""Steps whose indices are arguments, and so may be out of range."""

import jax.numpy as jnp
from jax import Array, lax

from benchmarks.generated.draft import Draft
from benchmarks.generated.steps.table import along, resized, step

_GATHER_MODES = ("clip", "fill", "promise_in_bounds")  # the last is a bare gather, which StableHLO says clamps


@step(2)
def dynamic_slice(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    size = x.shape[axis]
    length = max(draft.pick(1, size // 2, size - 1), 1)
    start = draft.indices(bound=size - length + 1)
    piece = lax.dynamic_slice_in_dim(x, start, length, axis, allow_negative_indices=draft.chance(0.5))
    return x + piece if length == 1 else piece


@step(3, is_nestable=True)
def dynamic_update(draft: Draft, x: Array) -> Array:
    shape = x.shape
    axes = draft.pick([draft.axis(x)], [draft.axis(x)], [0, 1])
    for axis in axes:
        shape = resized(shape, axis, draft.pick(1, 1, min(2, shape[axis]), shape[axis] // 4))
    starts = [draft.indices(bound=x.shape[axis] - shape[axis] + 1) if axis in axes else 0 for axis in range(x.ndim)]
    return lax.dynamic_update_slice(x, draft.data(*shape), starts, allow_negative_indices=draft.chance(0.5))


@step(2, is_nestable=True)
def take(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    where = along(x, axis, draft.indices(x.shape[axis], bound=x.shape[axis]), slice(None))
    return x.at[where].get(mode=draft.pick(*_GATHER_MODES), fill_value=0)


@step(2, is_nestable=True)
def embedding(draft: Draft, x: Array) -> Array:
    width = x.shape[-1]
    table, tokens = draft.weight(8 * width, width), draft.indices(*x.shape[:-1], bound=8 * width)
    return x + table.at[tokens].get(mode=draft.pick(*_GATHER_MODES), fill_value=0)


@step(2, is_nestable=True)
def take_along_axis(draft: Draft, x: Array) -> Array:
    axis = draft.axis(x)
    indices = draft.indices(*draft.pick(x.shape, resized(x.shape, axis, 1)), bound=x.shape[axis])
    return x - jnp.take_along_axis(x, indices, axis, mode=draft.pick(*_GATHER_MODES), fill_value=0)


@step(3, is_nestable=True)
def scatter(draft: Draft, x: Array) -> Array:
    axis, kind = draft.axis(x), draft.pick("add", "add", "set", "max")
    shape = resized(x.shape, axis, x.shape[axis] // draft.pick(1, 2, 8))
    indices = draft.indices(shape[axis], bound=x.shape[axis], is_distinct=kind == "set")
    mode = draft.pick("drop", "drop" if kind == "set" else "clip")
    places = x.at[along(x, axis, indices, slice(None))]
    return getattr(places, kind)(draft.data(*shape), mode=mode, unique_indices=kind == "set")


@step(1, is_nestable=True)
def segment_sum(draft: Draft, x: Array) -> Array:
    return jnp.zeros_like(x).at[draft.indices(len(x), bound=len(x))].add(x)


@step(2, is_nestable=True)
def write_to_cache(draft: Draft, x: Array) -> Array:
    batch, length, *rest = x.shape
    return x.at[jnp.arange(batch), draft.indices(batch, bound=length)].set(draft.data(batch, *rest))
