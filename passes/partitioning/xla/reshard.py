"""What XLA's partitioner emits to take a tensor from one layout to another.

It reasons by the number of tiles on each dimension, and mends the order of devices with a permute.
The cases and their order were learned by compiling small programs; test/cost keeps them.
"""

import functools
import math
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis, is_prefix, joined, merged, split_off, total_size, without_axes
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind, Tensor
from shardfold.passes.partitioning.router import Route


class _Move(NamedTuple):
    kind: CollectiveKind | None  # None for a slice
    axes: Axes
    layout: Layout  # of the result, or of what an all-gather joins: it sends their padding too


@functools.lru_cache(maxsize=1 << 16)
def reshard(tensor: Tensor, source: Layout, target: Layout, mesh: Mesh) -> Route:
    moves = _moves(source, target, mesh)
    taken = _coarsen(source, tensor.replicated) if moves is None else moves
    return Route(
        tuple(_collective(tensor, m.kind, m.axes, m.layout) for m in taken if m.kind), replicates=moves is None
    )


def first_slice(source: Layout, target: Layout, mesh: Mesh) -> Layout:
    """The layout that the reshard reaches before it sends anything, but for the order of devices."""
    if _divides(_tiles(source), _tiles(target)):
        return target
    moves = _moves(source, target, mesh)
    return moves[0].layout if moves and not moves[0].kind else source


def _collective(tensor: Tensor, kind: CollectiveKind, axes: Axes, layout: Layout) -> Collective:
    if kind != CollectiveKind.ALL_GATHER:
        return Collective(kind, axes, tensor.local_bytes(layout))
    for size, held in zip(tensor.shape, layout):
        if 2 * size <= total_size(held) == total_size(axes) and held[0].overlaps(axes[0]):
            # Most devices hold only padding, so XLA sums zeros and rows instead.
            return Collective(CollectiveKind.ALL_REDUCE, axes, tensor.local_bytes(layout) * size)
    return Collective(kind, axes, tensor.local_bytes(layout) * total_size(axes))


def is_single_move(source: Layout, target: Layout) -> bool:
    """Whether it only slices, gathers or permutes, which XLA always does at the least cost."""
    have, want = _tiles(source), _tiles(target)
    return _divides(have, want) or _divides(want, have)


def _tiles(layout: Layout) -> list[int]:
    return [total_size(axes) for axes in layout]


def _divides(coarse: list[int], fine: list[int]) -> bool:
    return all(many % few == 0 for few, many in zip(coarse, fine))


def _with(layout: Layout, dim: int, axes: Axes) -> Layout:
    return (*layout[:dim], axes, *layout[dim + 1 :])


def _permute(source: Layout, target: Layout) -> list[_Move]:
    """For layouts with the same tiles."""
    if source == target:
        return []
    moved = {axis for pair in zip(source, target) if pair[0] != pair[1] for axes in pair for axis in axes}
    whole = {Axis.whole(axis.name, axis.whole_size) for axis in moved}
    return [_Move(CollectiveKind.PERMUTE, tuple(sorted(whole)), target)]


def _refine(source: Layout, target: Layout) -> list[_Move]:
    return [] if all(map(is_prefix, source, target)) else _permute(source, target)


def _coarsen(source: Layout, target: Layout) -> list[_Move]:
    moves = []
    if not all(map(is_prefix, target, source)):
        moves.append(_permute(source, target)[0]._replace(layout=source))
    for dim in reversed(range(len(source))):
        kept, dropped = split_off(source[dim], total_size(source[dim]) // total_size(target[dim]))
        if dropped:
            moves.append(_Move(CollectiveKind.ALL_GATHER, dropped, source))
            source = _with(source, dim, kept)
    return moves


def _all_to_alls(source: Layout, target: Layout) -> list[_Move] | None:
    """For layouts with equally many tiles: moves tiles between two dimensions at a time."""
    moves, want = [], _tiles(target)
    while (have := _tiles(source)) != want:
        pairs = [
            (giver, taker)
            for taker in sorted(range(len(want)), key=have.__getitem__)
            for giver in range(len(want))
            if want[taker] > have[taker] and want[taker] % have[taker] == 0 and have[giver] != want[giver]
        ]
        settling = [(g, t) for g, t in pairs if have[g] * have[t] == want[g] * want[t] and g != t]
        swapping = [(g, t) for g, t in pairs if have[g] == want[t]]
        if not (settling or swapping):
            return None
        giver, taker = (settling or swapping)[0]
        kept, moved = split_off(source[giver], want[taker] // have[taker])
        source = _with(_with(source, giver, kept), taker, joined(source[taker], moved))
        moves.append(_Move(CollectiveKind.ALL_TO_ALL, moved, source))
    return moves + _permute(source, target)


@functools.lru_cache(maxsize=1 << 16)
def _moves(source: Layout, target: Layout, mesh: Mesh) -> list[_Move] | None:
    have, want = _tiles(source), _tiles(target)
    if _divides(have, want):
        return _refine(source, target)
    if _divides(want, have):
        return _coarsen(source, target)
    if math.prod(have) == math.prod(want) and (moves := _all_to_alls(source, target)) is not None:
        return moves
    devices = max(mesh.device_count, math.prod(have), math.prod(want))
    copies, wanted_copies = devices // math.prod(have), devices // math.prod(want)
    if wanted_copies > 1:
        # Gathers one whole dimension, if that leaves as many tiles as the target has.
        for dim, tiles in enumerate(have):
            if tiles > 1 and tiles * copies == wanted_copies:
                step = _with(source, dim, ())
                if (rest := _moves(step, target, mesh)) is not None:
                    return _coarsen(source, step) + rest
    elif copies > 1:
        # Spends all the replication on one unsplit dimension.
        spare = without_axes(mesh.axes, sum(source, ()))
        for dim, tiles in enumerate(want):
            if have[dim] == 1 and tiles % copies == 0 and total_size(spare) == copies:
                rest = _moves(step := _with(source, dim, merged(spare)), target, mesh)
                return None if rest is None else [_Move(None, merged(spare), step), *rest]
    # Gathers all but the dimensions that stay; with no replication on either side, part of one may stay.
    step = tuple(
        split_off(axes, many // few)[0] if many == few or (copies == wanted_copies == 1 and many % few == 0) else ()
        for axes, many, few in zip(source, have, want)
    )
    return _coarsen(source, step) + _refine(step, target) if any(step) else None
