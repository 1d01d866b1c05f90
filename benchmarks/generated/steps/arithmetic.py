"""Products, convolutions, transforms, factorisations and random numbers."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.generated.draft import Draft
from benchmarks.generated.steps.table import rounded_up, step


@step(4)
def product(draft: Draft, x: Array) -> Array:
    width = x.shape[-1]
    return x @ draft.weight(width, draft.pick(width, 2 * width, -(-width // 2)), fan_in=width)


@step(3, is_nestable=True)
def mlp(draft: Draft, x: Array) -> Array:
    width = x.shape[-1]
    hidden = draft.constrained(jnp.tanh(x @ draft.weight(width, 2 * width, fan_in=width)), 0.2)
    return x + hidden @ draft.weight(2 * width, width, fan_in=2 * width)


@step(2, ranks=[3], is_nestable=True)
def experts(draft: Draft, x: Array) -> Array:
    count, width = min(x.shape[:2]), x.shape[2]
    equation = "etd,edf->etf" if count == len(x) else "ted,edf->tef"
    return jnp.einsum(equation, x, draft.weight(count, width, width, fan_in=width))


@step(2, ranks=[3], is_nestable=True)
def attention(draft: Draft, x: Array) -> Array:
    batch, length, width = x.shape
    memory = draft.data(batch, min(length, width), width)
    weights = jax.nn.softmax(jnp.einsum("bqd,bkd->bqk", jnp.tanh(x), memory) * width**-0.5)
    return jnp.einsum("bqk,bkd->bqd", weights, memory)


@step(2, is_nestable=True)
def elementwise(draft: Draft, x: Array) -> Array:
    other = draft.data(*x.shape) if draft.chance(0.5) else draft.weight(*(1,) * (x.ndim - 1), x.shape[-1])
    return draft.pick(jnp.tanh, jax.nn.silu, jnp.sin)(draft.pick(jnp.add, jnp.multiply)(x, other))


@step(5, ranks=[3, 4])
def convolution(draft: Draft, x: Array) -> Array:
    x = rounded_up(x, x.ndim - 1, 4)
    count, channels = x.ndim - 2, x.shape[-1]
    groups = draft.pick(1, 1, 2, 4, channels)
    stride, spread, dilation = draft.pick((1, 1, 1), (1, 1, 1), (2, 1, 1), (1, 1, 2), (2, 1, 2), (1, 2, 1))
    size = draft.pick(1, 2, 3, 3, 4)
    reach = (size - 1) * dilation
    valid = (0, 0) if min(x.shape[1:-1]) > reach else (reach, reach)
    padding = draft.pick((reach // 2, reach - reach // 2), (reach, 0), valid)
    window = (size,) * count
    kernel = draft.weight(*window, channels // groups, channels, fan_in=math.prod(window) * channels // groups)
    spatial = "HW"[:count]
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride,) * count,
        padding=(padding,) * count,
        lhs_dilation=(spread,) + (1,) * (count - 1),
        rhs_dilation=(dilation,) * count,
        dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
        feature_group_count=groups,
    )


@step(2, is_nestable=True)
def fft(draft: Draft, x: Array) -> Array:
    axes = draft.pick((-1,), (-1,), (-2,), (-2, -1))
    forward, inverse = draft.pick((jnp.fft.rfftn, jnp.fft.irfftn), (jnp.fft.fftn, jnp.fft.ifftn))
    spectrum = draft.constrained(forward(x.astype(jnp.float32), axes=axes), 0.2)
    return inverse(spectrum * draft.weight(spectrum.shape[-1]), [x.shape[axis] for axis in axes], axes).real


@step(2, is_nestable=True, has_gradient=False)
def factorisation(draft: Draft, x: Array) -> Array:
    if x.shape[-1] > x.shape[-2]:
        return factorisation(draft, x.mT).mT
    rows = jnp.tanh(x).astype(jnp.float32).mT
    gram = draft.constrained(rows @ rows.mT / rows.shape[-1] + jnp.eye(rows.shape[-2]), 0.3)
    kind = draft.pick("cholesky", "cholesky", "lu", "qr", "eigenvalues")
    if kind == "cholesky" or draft.platform != "cpu":  # the others are calls of LAPACK
        return lax.linalg.triangular_solve(jnp.linalg.cholesky(gram), rows, left_side=True, lower=True).mT
    if kind == "lu":
        return jnp.linalg.solve(gram, rows).mT
    if kind == "qr":
        return x @ jnp.abs(jnp.linalg.qr(gram).R)
    return x / jnp.linalg.eigvalsh(gram)[..., None, :]


@step(1, is_nestable=True)
def random_numbers(draft: Draft, x: Array) -> Array:
    key = jax.random.key(draft.indices(bound=1000))
    if draft.chance(0.6):
        return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)
    return x + jax.random.uniform(key, x.shape, x.dtype)
