"""Loops, branches, transformations and manual computations."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from benchmarks.generated.draft import Draft
from benchmarks.generated.steps.table import along, rounded_up, step, take_step


def _body(draft: Draft, x: Array) -> Array:
    with draft.nested():
        return take_step(draft, x, is_nested=True)


@step(2)
def counted_loop(draft: Draft, x: Array) -> Array:
    return lax.fori_loop(0, draft.pick(2, 3), lambda _, x: x / 2 + jnp.tanh(_body(draft, x)), x)


@step(1, has_gradient=False)
def while_loop(draft: Draft, x: Array) -> Array:
    return lax.fori_loop(0, draft.indices(bound=4) % 4, lambda _, x: jnp.tanh(_body(draft, x)), x)


@step(2)
def scan_layers(draft: Draft, x: Array) -> Array:
    def layer(x: Array, weight: Array) -> tuple[Array, Array]:
        x = draft.constrained(x + jnp.tanh(x @ weight), 0.3)
        return x, x.mean(-1)

    width = x.shape[-1]
    x, means = lax.scan(layer, x, draft.weight(draft.pick(2, 4), width, width, fan_in=width))
    draft.also_return(means)
    return x


@step(1)
def accumulate_microbatches(draft: Draft, x: Array) -> Array:
    def add(total: Array, batch: Array) -> tuple[Array, None]:
        return total + jnp.einsum("...d,...f->df", batch, jnp.tanh(batch)), None

    width = x.shape[-1]
    batches = rounded_up(x, 0, 4).reshape(4, -1, *x.shape[1:])
    total, _ = lax.scan(add, jnp.zeros((width, width), x.dtype), batches, reverse=draft.chance(0.2))
    draft.also_return(total)
    return x @ (total / x.size)


@step(2)
def cond(draft: Draft, x: Array) -> Array:
    index, branches = draft.indices(bound=2), [lambda x: _body(draft, x), lambda x: draft.constrained(-x, 0.3)]
    return lax.cond(index > 0, *branches, x) if draft.chance(0.6) else lax.switch(index, [*branches, jnp.sin], x)


@step(1)
def remat(draft: Draft, x: Array) -> Array:
    return jax.checkpoint(lambda x: _body(draft, x))(x)


@step(2, has_gradient=False)
def grad(draft: Draft, x: Array) -> Array:
    def loss(x: Array) -> Array:
        with draft.nested(), draft.differentiating():
            return jnp.sin(take_step(draft, x)).sum()

    return x + jax.grad(jax.checkpoint(loss) if draft.chance(0.3) else loss)(x)


@step(2)
def shard_map(draft: Draft, x: Array) -> Array:
    name, last = draft.pick(*draft.mesh.axis_names), x.ndim - 1
    count = draft.mesh.shape[name]
    x = rounded_up(rounded_up(x, 0, count), last, count)
    rows, columns = (PartitionSpec(*along(x, axis, name, None)) for axis in (0, last))
    ring = [(device, (device + 1) % count) for device in range(count)]
    body, in_spec, out_spec = draft.pick(
        (jnp.tanh, rows, rows),
        (lambda x: x - lax.pmean(x.mean(-1, keepdims=True), name), columns, columns),
        (lambda x: x + lax.ppermute(x, name, ring), rows, rows),
        (lambda x: lax.all_to_all(x, name, last, 0, tiled=True), rows, columns),
        (lambda x: lax.psum_scatter(lax.all_gather(x, name, tiled=True) / count, name, tiled=True), rows, rows),
    )
    manual = draft.pick(set(draft.mesh.axis_names), {name})
    return jax.shard_map(body, mesh=draft.mesh, in_specs=in_spec, out_specs=out_spec, axis_names=manual)(x)
