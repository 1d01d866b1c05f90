"""The cheapest way from each layout of a tensor to each other, in moves that XLA makes as asked.

Asked for a distant layout at once, XLA often gathers the whole tensor. A slice, a gather of minor
axes, one all-to-all of minor axes and a permute are always done directly, so routes are made of those.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardfold.dialect.axes import total_size
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind, Tensor
from shardfold.passes.partitioning.xla.reshard import is_single_move
from shardfold.passes.planning.parts import Arrangement, Parts, arrangements
from shardfold.passes.solver.problem import CostArray, Indices

_HOP_PENALTY = 1e-7  # of the time to send the tensor: among equal routes, the shortest
_UNEVEN_PENALTY = 2  # XLA pads and shifts to reshard a dimension that does not divide


class _Moves(NamedTuple):
    """All layouts of one rank, and the moves between them."""

    arrangements: list[Arrangement]
    numbers: dict[Arrangement, int]
    tiles: Indices  # by layout and dimension
    sources: Indices
    targets: Indices
    seconds_per_byte: CostArray  # of the whole tensor
    latencies: CostArray


class _Routes(NamedTuple):
    seconds: CostArray
    previous: Indices


class RouteTable:
    def __init__(self, parts: Parts, hardware: Hardware, uneven_sizes: frozenset[int]) -> None:
        self.parts, self.hardware, self.uneven_sizes = parts, hardware, uneven_sizes
        self.numbers_of = functools.cache(parts.numbers)
        self._moves = functools.cache(self._list_moves)
        self._routes = functools.cache(self._find_routes)
        self._dims = functools.cache(self._splittable_dims)
        self.route = functools.cache(self._route)

    def number(self, tensor: Tensor, layout: Layout) -> int:
        dims = self._dims(tensor.shape)
        return self._moves(len(dims)).numbers[tuple([self.numbers_of(layout[dim]) for dim in dims])]

    def seconds(self, tensor: Tensor, sources: Indices, targets: Indices) -> CostArray:
        routes, scale = self._routes_of(tensor)
        table: CostArray = routes.seconds[sources][:, targets] * scale
        return table

    def _route(self, tensor: Tensor, source: Layout, target: Layout) -> list[Layout]:
        """The layouts to ask for in turn, the target last; none if it is the source."""
        dims, previous = self._dims(tensor.shape), self._routes_of(tensor)[0].previous
        start, path = self.number(tensor, source), [self.number(tensor, target)]
        while path[-1] != start:
            path.append(int(previous[start, path[-1]]))
        route = [source]
        for number in reversed(path[:-1]):
            on_dims = dict(zip(dims, self._moves(len(dims)).arrangements[number]))
            layout = self.parts.layout(tuple(on_dims.get(dim, ()) for dim in range(len(tensor.shape))))
            if len(route) > 1 and _is_monotone(route[-2], route[-1], layout):
                route.pop()
            route.append(layout)
        return route[1:]

    def _splittable_dims(self, shape: tuple[int, ...]) -> list[int]:
        sizes = self.parts.sizes
        return [d for d, size in enumerate(shape) if size in self.uneven_sizes or any(size % n == 0 for n in sizes)]

    def _routes_of(self, tensor: Tensor) -> tuple[_Routes, float]:
        """Without latency, time is proportional to size, and tensors that divide alike share their routes."""
        divisors = tuple(math.gcd(tensor.shape[d], self.parts.mesh.device_count) for d in self._dims(tensor.shape))
        size = tensor.local_bytes(tensor.replicated)
        may_pad = not self.uneven_sizes.isdisjoint(tensor.shape)
        if self.hardware.has_latency and size:
            return self._routes(divisors, size, may_pad), 1
        return self._routes(divisors, 1, may_pad), size

    def _find_routes(self, divisors: tuple[int, ...], size: float, may_pad: bool) -> _Routes:
        from scipy.sparse import csgraph, csr_array  # slow to import, and following a plan needs no search

        moves = self._moves(len(divisors))
        is_uneven = (np.array(divisors, dtype=np.intp) % moves.tiles).any(axis=1)
        seconds = moves.latencies + moves.seconds_per_byte * size
        seconds = seconds + _HOP_PENALTY * size / self.hardware.link_bandwidth
        touches_uneven = is_uneven[moves.sources] | is_uneven[moves.targets]
        seconds = np.where(touches_uneven, seconds * _UNEVEN_PENALTY, seconds)
        kept = slice(None) if may_pad else ~touches_uneven
        count = len(moves.arrangements)
        graph = csr_array((seconds[kept], (moves.sources[kept], moves.targets[kept])), shape=(count, count))
        return _Routes(*csgraph.dijkstra(graph, return_predecessors=True))

    def _list_moves(self, rank: int) -> _Moves:
        sizes = self.parts.sizes
        layouts = arrangements(((),) * rank, range(len(sizes)), range(rank), all_orders=True)
        numbers = {arrangement: number for number, arrangement in enumerate(layouts)}
        tiles = [tuple(math.prod(sizes[part] for part in held) for held in arrangement) for arrangement in layouts]
        alike: dict[tuple[int, ...], list[Arrangement]] = defaultdict(list)
        for arrangement, counts in zip(layouts, tiles):
            alike[counts].append(arrangement)

        @functools.cache
        def price(kind: CollectiveKind | None, moved: tuple[int, ...]) -> tuple[float, float]:
            if kind is None:
                return 0, 0
            axes = self.parts.axes(moved)
            link = self.hardware.link(kind, axes, self.parts.mesh)
            return Collective(kind, axes, 1).sent_bytes / link.bandwidth, link.latency

        rows = []
        for source, (arrangement, counts) in enumerate(zip(layouts, tiles)):
            for kind, moved, result in _moves_from(arrangement, len(sizes), alike[counts]):
                per_byte, latency = price(kind, moved)
                rows.append((source, target := numbers[result], per_byte / math.prod(tiles[target]), latency))
        sources, targets, per_byte, fixed = np.array(rows, dtype=float).reshape(-1, 4).T
        tile_array = np.array(tiles, dtype=np.intp).reshape(len(layouts), rank)
        return _Moves(layouts, numbers, tile_array, sources.astype(np.intp), targets.astype(np.intp), per_byte, fixed)


def _moves_from(
    arrangement: Arrangement, part_count: int, alike: list[Arrangement]
) -> Iterator[tuple[CollectiveKind | None, tuple[int, ...], Arrangement]]:
    def changed(*entries: tuple[int, tuple[int, ...]]) -> Arrangement:
        replaced = dict(entries)
        return tuple(replaced.get(dim, held) for dim, held in enumerate(arrangement))

    unused = set(range(part_count)).difference(*arrangement)
    for dim, held in enumerate(arrangement):
        for part in sorted(unused):
            yield None, (), changed((dim, (*held, part)))
        for cut in range(len(held)):
            yield CollectiveKind.ALL_GATHER, held[cut:], changed((dim, held[:cut]))
            for other, taker in enumerate(arrangement):
                if other != dim:
                    yield CollectiveKind.ALL_TO_ALL, held[cut:], changed((dim, held[:cut]), (other, taker + held[cut:]))
    for twin in alike:
        if twin != arrangement:
            moved = {part for one, two in zip(arrangement, twin) if one != two for part in one + two}
            yield CollectiveKind.PERMUTE, tuple(sorted(moved)), twin


def _is_monotone(*layouts: Layout) -> bool:
    """Whether two moves can be asked for as one: XLA permutes after it slices, and before it gathers."""
    first, middle, last = (total_size(itertools.chain(*layout)) for layout in layouts)
    is_ordered = (first < middle <= last) or (first >= middle > last)
    return is_ordered and all(is_single_move(*pair) for pair in itertools.combinations(layouts, 2))
