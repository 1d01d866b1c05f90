"""Trims boundary shardings to what frameworks can express."""

import functools

from shardfold.dialect import ops
from shardfold.dialect.axes import dividing_prefix, truncated
from shardfold.dialect.factors import Shape
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.nodes import Graph, Value


def trim_boundaries(graph: Graph, *, of_calls: bool) -> None:
    """Inputs and outputs must split evenly, and main's take no sub-axes that the user did not fix."""
    boundary: list[Value] = []
    for function in graph.functions if of_calls else graph.entry_functions():
        boundary += [*function.body.arguments, *function.results]
    for op in graph.landmarks(ops.MANUAL_COMPUTATION, *[ops.CALL] * of_calls):
        boundary += [*op.results, *(argument for region in op.regions for argument in region.arguments)]
    for value in boundary:
        if value.sharding and value.type.is_static:
            value.sharding = _evenly_split(value.sharding, value.type.shape)
    for function in graph.entry_functions():
        for value in (*function.body.arguments, *function.results):
            value.sharding = value.sharding and _without_open_sub_axes(value.sharding)


@functools.lru_cache(maxsize=4096)
def _evenly_split(sharding: Sharding, shape: Shape) -> Sharding:
    return sharding.replace(
        dims=[dim.with_axes(dividing_prefix(dim.axes, size)) for dim, size in zip(sharding.dims, shape)]
    )


@functools.lru_cache(maxsize=4096)
def _without_open_sub_axes(sharding: Sharding) -> Sharding:
    return sharding.replace(
        dims=[
            dim if dim.closed else dim.with_axes(truncated(dim.axes, lambda axis, _: axis if axis.is_whole else None))
            for dim in sharding.dims
        ]
    )
