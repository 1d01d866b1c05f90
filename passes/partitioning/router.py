"""The one router of reshards: the cheapest moves that take a tensor from one layout to another.

It builds a few routes and prices them. One puts each axis straight in its place. Another only gets the number of
tiles right, and mends the order of devices with one permute (as in Rink et al., arXiv:2112.01075).
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis, merged, split_off, total_size, without_axes
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind, Prices, Tensor

_Kind = CollectiveKind
_A_MOVE_MORE = 1e-12  # seconds: among equal routes, the shortest


class Move(NamedTuple):
    kind: CollectiveKind | None  # None where each device keeps a part of what it has
    axes: Axes
    layout: Layout  # of the result


Moves = tuple[Move, ...]


class Route(NamedTuple):
    collectives: tuple[Collective, ...]
    moves: Moves = ()  # none if it is XLA that takes the route
    replicates: bool = False  # XLA's "involuntary full rematerialization": it finds no way but to gather all


def route_seconds(route: Route, mesh: Mesh, prices: Prices) -> float:
    return sum([prices.seconds(collective, mesh) for collective in route.collectives])


@functools.lru_cache(maxsize=1 << 12)
def legs_of(route: Route) -> list[Route]:
    """A route for each of its moves."""
    collectives = iter(route.collectives)
    return [Route((next(collectives),) if move.kind else (), (move,)) for move in route.moves]


@functools.lru_cache(maxsize=1 << 16)
def find_route(tensor: Tensor, source: Layout, partial: Axes, target: Layout, mesh: Mesh, prices: Prices) -> Route:
    """Also combines the partial values along those axes. Axes that none of the three name are left alone."""
    if source == target and not partial:
        return Route(())
    routes = [
        Route(_collectives(tensor, source, moves), moves)
        for moves in dict.fromkeys(_candidates(tensor, source, partial, target))
        if _keeps_rows_aligned(tensor, source, moves)
    ]
    return min(routes, key=lambda route: route_seconds(route, mesh, prices) + _A_MOVE_MORE * len(route.collectives))


def missing_bytes(tensor: Tensor, source: Layout, target: Layout) -> float:
    """What a device lacks even if its shards are nested in every dimension."""
    if source == target:
        return 0
    kept = tuple([one if total_size(one) > total_size(other) else other for one, other in zip(source, target)])
    return tensor.local_bytes(target) - tensor.local_bytes(kept)


def least_sent_bytes(tensor: Tensor, source: Layout, partial: Axes, target: Layout) -> float:
    """No route that `find_route` builds sends less. This is far quicker than finding one."""
    if not partial:
        # Some device has none of its rows if a dimension goes from one mesh axis to another.
        firsts = [(one[0], other[0]) for one, other in zip(source, target) if one and other]
        if any(one.name != other.name and min(one.size, other.size) > 1 for one, other in firsts):
            return tensor.local_bytes(target)
        return missing_bytes(tensor, source, target)
    held, wanted = (tuple(itertools.chain(*layout)) for layout in (source, target))
    whole, group = tensor.local_bytes(tensor.replicated), total_size(partial)
    before = whole / total_size(held)
    smallest = before / total_size(without_axes(wanted, held + partial))  # slicing is free, and may come first
    return smallest * (group - 1) / group + max(0.0, whole / total_size(wanted) - before / group)


def _collectives(tensor: Tensor, source: Layout, moves: Moves) -> tuple[Collective, ...]:
    """Gathers and all-to-alls send the padding of their input too."""
    found = []
    for kind, axes, layout in moves:
        if kind == _Kind.ALL_GATHER:
            found.append(Collective(kind, axes, tensor.local_bytes(source) * total_size(axes)))
        elif kind == _Kind.ALL_TO_ALL:
            finest = tuple(max(pair, key=total_size) for pair in zip(source, layout))
            found.append(Collective(kind, axes, tensor.local_bytes(finest) * total_size(axes)))
        elif kind:
            found.append(Collective(kind, axes, tensor.local_bytes(layout)))
        source = layout
    return tuple(found)


def _keeps_rows_aligned(tensor: Tensor, source: Layout, moves: Moves) -> bool:
    """Padding sits at a dimension's end, so coarse shards are made of fine ones only if both pad it alike."""
    for move in moves:
        for size, before, after in zip(tensor.shape, source, move.layout):
            if before and after and -size % total_size(before) != -size % total_size(after):
                return False
        source = move.layout
    return True


def _candidates(tensor: Tensor, source: Layout, partial: Axes, target: Layout) -> Iterator[Moves]:
    named = {*partial, *itertools.chain(*source, *target)}
    if not all(one.can_coexist(other) for one, other in itertools.combinations(named, 2)):
        whole = tensor.replicated
        yield _direct(source, partial, whole) + _direct(whole, (), target)
        return
    yield from _routes(source, partial, target)
    # Summing into a dimension first makes all later moves smaller, and leaves slow links only a shard to sum.
    for first in dict.fromkeys([partial, *((axis,) for axis in partial)]) if partial else ():
        for dim, size in enumerate(tensor.shape):
            if size % total_size(source[dim] + first) == 0:
                scattered = _with(source, dim, merged(source[dim] + first))
                for rest in _routes(scattered, without_axes(partial, first), target):
                    yield (Move(_Kind.REDUCE_SCATTER, first, scattered), *rest)
    # A dimension that does not divide can always change its axes by way of being whole, with them elsewhere or not.
    uneven = [
        dim
        for dim, (size, before, after) in enumerate(zip(tensor.shape, source, target))
        if before != after and size % math.lcm(total_size(before), total_size(after))
    ]
    if uneven:
        start, end = (tuple(() if d in uneven else axes for d, axes in enumerate(each)) for each in (source, target))
        evicted = tuple(axis for dim in uneven for axis in source[dim])
        for via in [start, *(_with(start, d, merged(a + evicted)) for d, a in enumerate(start) if d not in uneven)]:
            yield _direct(source, partial, via) + _direct(via, (), target)
        for middle in _routes(start, (), end):
            yield _direct(source, partial, start) + middle + _direct(end, (), target)
    yield _direct(source, partial, tensor.replicated) + _direct(tensor.replicated, (), target)


@functools.lru_cache(maxsize=1 << 14)
def _routes(source: Layout, partial: Axes, target: Layout) -> list[Moves]:
    routes = [moves := _direct(source, partial, target)]
    if sum(move.kind in (_Kind.ALL_GATHER, _Kind.ALL_TO_ALL) for move in moves):
        summed = max(
            (i + 1 for i, m in enumerate(moves) if m.kind in (_Kind.ALL_REDUCE, _Kind.REDUCE_SCATTER)), default=0
        )
        routes.append(moves[:summed] + _by_tiles(moves[summed - 1].layout if summed else source, target))
        if sum(move.kind == _Kind.ALL_GATHER for move in moves) > 1:
            # The first gather is the smallest, and so should be the one over the slowest links.
            routes.append(_direct(source, partial, target, last_dimension_first=True))
    return routes


def _with(layout: Layout, dim: int, axes: Axes) -> Layout:
    return (*layout[:dim], axes, *layout[dim + 1 :])


@functools.lru_cache(maxsize=1 << 14)
def _direct(source: Layout, partial: Axes, target: Layout, *, last_dimension_first: bool = False) -> Moves:
    """Makes the tensor smaller as early as it can, and larger as late."""
    named = {*partial, *itertools.chain(*source, *target)}
    parts = [axis for axis in named if not axis.is_whole]

    def cut(axes: Axes) -> Axes:
        return tuple([part for axis in axes for part in axis.cut_at(parts)]) if parts else axes

    have, want, pending = list(map(cut, source)), list(map(cut, target)), cut(partial)
    wanted = set(itertools.chain(*want))
    moves: list[Move] = []

    def record(kind: CollectiveKind | None, axes: Axes) -> None:
        if kind is None and moves and moves[-1].kind is None:
            moves.pop()
        moves.append(Move(kind, merged(axes), tuple(map(merged, have))))

    def advance(due: dict[int, Axes]) -> bool:
        nonlocal pending
        used = set(itertools.chain(*have, pending))
        for kind, is_ready in ((None, lambda axis: axis not in used), (_Kind.REDUCE_SCATTER, pending.__contains__)):
            for dim, axes in due.items():
                if run := tuple(itertools.takewhile(is_ready, axes)):
                    have[dim] += run
                    pending = tuple(axis for axis in pending if axis not in run)
                    record(kind, run)
                    return True
        for (taker, axes), (giver, held) in itertools.product(due.items(), enumerate(have)):
            if axes and axes[0] in held and (run := held[held.index(axes[0]) :]) == axes[: len(run)]:
                have[giver], have[taker] = held[: -len(run)], have[taker] + run
                record(_Kind.ALL_TO_ALL, run)
                return True
        return False

    while have != want or pending:
        due = {dim: goal[len(held) :] for dim, (held, goal) in enumerate(zip(have, want)) if goal[: len(held)] == held}
        if advance(due):
            continue
        if pending:
            record(_Kind.ALL_REDUCE, pending)
            pending = ()
            continue
        # What no dimension wants goes first, and of that what is in the way of something.
        options = []
        for dim in (dim for dim in range(len(have)) if dim not in due):
            idle = len(list(itertools.takewhile(lambda axis: axis not in wanted, reversed(have[dim]))))
            is_last = have[dim][: len(have[dim]) - idle] == want[dim]
            options.append((not idle, is_last, -dim if last_dimension_first else dim, idle or 1, dim))
        *_, count, dim = min(options)
        have[dim], dropped = have[dim][:-count], have[dim][-count:]
        record(_Kind.ALL_GATHER, dropped)
    return tuple(moves)


@functools.lru_cache(maxsize=1 << 14)
def _by_tiles(source: Layout, target: Layout) -> Moves:
    """Slices, all-to-alls, one permute while the tensor is smallest, and gathers."""
    common = [math.gcd(total_size(held), total_size(goal)) for held, goal in zip(source, target)]
    surplus, deficit = ([total_size(axes) // kept for axes, kept in zip(each, common)] for each in (source, target))
    dims, handovers = range(len(source)), []
    while (best := max((math.gcd(surplus[g], deficit[t]), g, t) for g in dims for t in dims))[0] > 1:
        handovers.append(best)
        size, giver, taker = best
        surplus[giver], deficit[taker] = surplus[giver] // size, deficit[taker] // size
    held, goal = (tuple(itertools.chain(*layout)) for layout in (source, target))
    moves: list[Move] = []
    layout = _extended(source, deficit, without_axes(goal, held))
    if layout != source:
        moves.append(Move(None, (), layout))
    for size, giver, taker in handovers:
        kept, moved = split_off(layout[giver], size)
        if merged(kept + moved) != merged(axis for axis in layout[giver] if axis.size > 1):
            # An all-to-all takes only minor axes, and no part of that size is at the end.
            reordered = _with(layout, giver, merged(kept + moved))
            moves.append(Move(_Kind.PERMUTE, permuted_axes(layout, reordered), reordered))
        layout = _with(_with(layout, giver, merged(kept)), taker, merged(layout[taker] + moved))
        moves.append(Move(_Kind.ALL_TO_ALL, moved, layout))
    ordered = _extended(target, surplus, without_axes(held, goal))
    if ordered != layout:
        moves.append(Move(_Kind.PERMUTE, permuted_axes(layout, ordered), ordered))
    return (*moves, *_direct(ordered, (), target))


def _extended(layout: Layout, sizes: list[int], spare: Axes) -> Layout:
    extended = []
    for axes, size in zip(layout, sizes):
        spare, taken = split_off(spare, size)
        extended.append(merged(axes + taken))
    return tuple(extended)


def differing_axes(source: Layout, target: Layout) -> list[tuple[Axes, Axes]]:
    """For layouts with the same tiles: each dimension's two lists, without the ends on which they agree."""
    pairs = []
    for one, other in zip(source, target):
        while one and other and one[0] == other[0]:
            one, other = one[1:], other[1:]
        while one and other and one[-1] == other[-1]:
            one, other = one[:-1], other[:-1]
        pairs.append((one, other))
    return pairs


def permuted_axes(source: Layout, target: Layout) -> Axes:
    moved = {axis for pair in differing_axes(source, target) for axes in pair for axis in axes}
    return tuple(sorted({Axis.whole(axis.name, axis.whole_size) for axis in moved}))
