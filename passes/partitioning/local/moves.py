"""Writes the moves of a route."""

import functools
import itertools
from collections import defaultdict

from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.partitioning.collectives import CollectiveKind, Tensor, local_shape
from shardfold.passes.partitioning.local.builder import Builder, resized
from shardfold.passes.partitioning.local.combiners import Partial
from shardfold.passes.partitioning.local.devices import position_of
from shardfold.passes.partitioning.local.fragments import Fragment, Local
from shardfold.passes.partitioning.router import Move, differing_axes


@functools.lru_cache(maxsize=1 << 12)
def write_route(
    tensor: Tensor, source: Layout, moves: tuple[Move, ...], combiner: str, left: Partial | None
) -> Fragment:
    """With `left`, the result is a partial value: the first device along its axes has all, and the others nothing."""
    builder = Builder([(local_shape(tensor.shape, source), tensor.element)], max(tensor.shape, default=0))
    (x,) = builder.inputs
    if 0 in tensor.shape:
        shape = local_shape(tensor.shape, moves[-1].layout if moves else source)
        return builder.finish([builder.spread(builder.number(0, x.element), shape)])
    for move in moves:
        x = _write(builder, x, tensor, source, move, combiner)
        source = move.layout
    return builder.finish([builder.on_first(x, left.axes, builder.identity(left.combiner, x.element)) if left else x])


def _write(builder: Builder, x: Local, tensor: Tensor, source: Layout, move: Move, combiner: str) -> Local:
    kind, axes, target = move
    shape = local_shape(tensor.shape, target)
    growth = [total_size(after) / total_size(before) for before, after in zip(source, target)]
    finer = [dim for dim, ratio in enumerate(growth) if ratio > 1]
    coarser = [dim for dim, ratio in enumerate(growth) if ratio < 1]
    for dim in finer:
        x = builder.pad(x, dim, 0, shape[dim] * int(growth[dim]) - x.shape[dim])
    if kind is None:
        added = [_beyond(after, total_size(before)) for before, after in zip(source, target)]
        return builder.window(x, [builder.offset(axes, size) for axes, size in zip(added, shape)], shape)
    if kind == CollectiveKind.ALL_REDUCE:
        return builder.all_reduce(x, axes, combiner)
    if kind == CollectiveKind.REDUCE_SCATTER:
        return builder.collective(kind, x, axes, shape, combiner=combiner, scatter_dimension=finer[0])
    if kind == CollectiveKind.PERMUTE:
        return builder.permute(x, axes, _pairs(source, target, axes))
    (dim,), count = coarser, total_size(axes)
    if kind == CollectiveKind.ALL_GATHER:
        x = builder.all_gather(x, dim, axes)
    else:
        padded = resized(shape, dim, x.shape[dim] * count)
        x = builder.collective(kind, x, axes, padded, split_dimension=finer[0], concat_dimension=dim, split_count=count)
    return builder.slice(x, dim, 0, shape[dim])


def _beyond(axes: Axes, size: int) -> Axes:
    """What follows the prefix of that size."""
    while size > 1:
        head, *rest = axes
        axes, size = (
            (tuple(rest), size // head.size) if head.size <= size else ((head.minor(head.size // size), *rest), 1)
        )
    return axes


def _pairs(source: Layout, target: Layout, group: Axes) -> list[tuple[int, int]]:
    """Matches the devices that have each tile with those that want it. One that does both keeps its own."""
    mesh, names = Mesh(None, group), {axis.name for axis in group}
    differing = differing_axes(source, target)
    moved = {axis for before, _ in differing for axis in before}
    staying = tuple(axis for axis in itertools.chain(*source) if axis.name in names and axis not in moved)
    holders: dict[tuple[int, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    pairs = []
    for place in range(total_size(group)):
        had, wanted = (
            tuple(position_of(place, axes, mesh) for axes in (staying, *side)) for side in zip(*differing, strict=True)
        )
        if had == wanted:
            pairs.append((place, place))
        else:
            holders[had][0].append(place)
            holders[wanted][1].append(place)
    return sorted(pairs + [pair for senders, receivers in holders.values() for pair in zip(senders, receivers)])
