"""Programs of other kinds than the corpus has, annotated at their boundary only, for a mesh of x=4 by y=2.

A layout such as `"xy,,y"` stands for `P(("x", "y"), None, "y")`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

_MESH = AbstractMesh((4, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
WORKLOADS: dict[str, Callable[[], Any]] = {}  # each lowers its program


def _array(shape: tuple[int, ...], layout: str = "", dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    spec = PartitionSpec(*[tuple(axes) or None for axes in layout.split(",")])
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(_MESH, spec))


def _workload(*arguments: Any, trained: int = 0) -> Callable[[Callable[..., Any]], None]:
    """With `trained`, the function is a loss, and the program is a step of descent on so many leading arguments."""

    def register(function: Callable[..., Any]) -> None:
        def descend(*values: Any) -> Any:
            gradients = jax.grad(function, range(trained))(*values)
            return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, values[:trained], gradients)

        state = jax.tree.map(lambda array: array.sharding, arguments[:trained])
        step = jax.jit(descend, out_shardings=state) if trained else jax.jit(function)
        WORKLOADS[function.__name__] = lambda: step.trace(*arguments).lower(lowering_platforms=("cpu",))

    return register


def _attend(q: Any, k: Any, v: Any) -> Any:
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k)), v)


@_workload(_array((256, 1024), "x,y"), _array((256, 1024), "x,y"), _array((4096, 256), "x"), trained=2)
def contrastive(images: Any, texts: Any, pairs: Any) -> Any:
    logits = jnp.tanh(pairs @ images) @ jnp.tanh(pairs[::-1] @ texts).T
    return -(jnp.diag(jax.nn.log_softmax(logits, 0)) + jnp.diag(jax.nn.log_softmax(logits, 1))).mean()


@_workload(_array((512, 2048), "x,y"), _array((512, 2048), "x,y"), _array((16, 64, 512), ",x"), trained=2)
def lstm(from_input: Any, from_state: Any, sequence: Any) -> Any:
    def cell(state: Any, x: Any) -> Any:
        i, f, g, o = jnp.split(x @ from_input + state[0] @ from_state, 4, -1)
        memory = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (hidden := jax.nn.sigmoid(o) * jnp.tanh(memory), memory), hidden

    return jnp.square(lax.scan(cell, (sequence[0], sequence[0]), sequence)[1]).mean()


@_workload([_array((65536, 64), "xy")] * 3, _array((192, 512), ",y"), _array((4096, 3, 4), "x", jnp.int32), trained=2)
def recommender(tables: Any, dense: Any, ids: Any) -> Any:
    features = jnp.concatenate([table[ids[:, index]].sum(1) for index, table in enumerate(tables)], -1)
    return jax.nn.softplus(features @ dense).mean()


@_workload(_array((128, 128)), _array((8192, 128), "x,y"), _array((2, 65536), ",x", jnp.int32), trained=1)
def graph_network(weights: Any, nodes: Any, edges: Any) -> Any:
    for _ in range(2):
        nodes = nodes + jax.ops.segment_sum(jnp.tanh(nodes[edges[0]] @ weights), edges[1], len(nodes))
    return jnp.square(nodes).mean()


@_workload([_array((3, 3, 32, 32), ",,,y")] * 3, _array((8, 128, 128, 32), ",x"), trained=1)
def u_net(kernels: Any, images: Any) -> Any:
    def convolved(x: Any, kernel: Any, stride: int) -> Any:
        return jnp.tanh(
            lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        )

    coarse = convolved(fine := convolved(images, kernels[0], 1), kernels[1], 2)
    return jnp.square(convolved(fine + coarse.repeat(2, 1).repeat(2, 2), kernels[2], 1) - images).mean()


@_workload([_array((256, 8, 32), ",y")] * 3, _array((2, 2048, 256), ",x"), trained=1)
def long_context(weights: Any, x: Any) -> Any:
    return jnp.square(_attend(*(jnp.einsum("blw,whd->blhd", x, each) for each in weights))).mean()


@_workload(
    [_array((1024, 8), "x"), _array((8, 1024), ",y")], _array((1024, 1024), "x,y"), _array((2048, 1024), "x"), trained=1
)
def low_rank_adapter(adapter: Any, frozen: Any, x: Any) -> Any:
    for _ in range(3):
        x = jax.nn.gelu(x @ frozen + x @ adapter[0] @ adapter[1])
    return jnp.square(x).mean()


@_workload(_array((256, 512), "x,y"), _array((512, 256), "y,x"), _array((8, 512, 256), "x"), trained=2)
def state_space(up: Any, down: Any, x: Any) -> Any:
    inputs = x @ up
    _, states = lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (jnp.tanh(inputs), inputs), axis=1)
    return jnp.square(states @ down).mean()


@_workload(_array((8, 256, 512), "x,,y"), _array((8, 512, 256), "x,y"), _array((4096, 256), "x"), trained=2)
def sorted_experts(up: Any, down: Any, tokens: Any) -> Any:
    order = jnp.argsort(tokens[:, :8].argmax(-1))
    outputs = jax.nn.relu(tokens[order].reshape(8, -1, 256) @ up) @ down
    return jnp.square(tokens.at[order].add(outputs.reshape(tokens.shape))).mean()


@_workload(
    _array((32, 1024, 8, 64), "x,,y"), _array((512, 512), "x,y"), _array((512, 16384), "x,y"), _array((32, 512), "x")
)
def decoding_step(cache: Any, projection: Any, vocabulary: Any, x: Any) -> Any:
    query = (x @ projection).reshape(32, 1, 8, 64)
    cache = lax.dynamic_update_slice(cache, query, (0, 100, 0, 0))
    return cache, lax.top_k(_attend(query, cache, cache).reshape(32, 512) @ vocabulary, 4)[0]


@_workload(_array((16384, 128), "x,y"), _array((256, 128), "y"))
def k_means(points: Any, centres: Any) -> Any:
    def moved(_: Any, centres: Any) -> Any:
        members = jax.nn.softmax(2 * points @ centres.T - jnp.square(centres).sum(-1))
        return members.T @ points / members.sum(0)[:, None]

    return lax.fori_loop(0, 5, moved, centres)


@_workload(_array((64, 128, 128), "x,y"))
def heat_equation(field: Any) -> Any:
    def diffused(_: Any, u: Any) -> Any:
        return 0.4 * u + 0.1 * sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in range(3))

    return lax.fori_loop(0, 8, diffused, field)


@_workload(_array((4096, 3), "x"), _array((4096,), "y"))
def n_body(positions: Any, masses: Any) -> Any:
    offsets = positions[:, None] - positions
    return (offsets * (masses * (jnp.square(offsets).sum(-1) + 0.1) ** -1.5)[..., None]).sum(1)


@_workload(_array((16, 512, 128), ",x,y"), _array((16, 512), ",x"))
def ridge_regression(designs: Any, targets: Any) -> Any:
    gram = designs.mT @ designs + jnp.eye(128)
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(gram), True), designs.mT @ targets[..., None])


@_workload(_array((8, 256, 256, 8), ",x,y"), _array((8, 8)))
def fourier_layer(field: Any, mixing: Any) -> Any:
    return jnp.tanh(jnp.fft.irfft2(jnp.fft.rfft2(field, axes=(1, 2)) @ mixing, axes=(1, 2)) + field)


@_workload(_array((128, 128, 64), "x,y"), _array((64, 64), ",y"))
def triangle_update(pairs: Any, weights: Any) -> Any:
    pairs = pairs + jnp.einsum("ikc,jkc->ijc", pairs @ weights, jnp.tanh(pairs))
    return pairs + jnp.einsum("kic,kjc->ijc", pairs @ weights, jnp.tanh(pairs))
