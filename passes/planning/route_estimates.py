"""Stands in for the route table where a tensor has too many layouts to list.

The solver gets the time of a route from a formula: slice first, gather last, and in between exchange tiles and put
the devices in order (after Rink et al., arXiv:2112.01075). Only the routes that a plan takes are then looked for.
"""

import functools
from typing import NamedTuple

import numpy as np

from shardfold.dialect.axes import total_size
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.partitioning.collectives import CollectiveKind, Tensor
from shardfold.passes.partitioning.router import find_route
from shardfold.passes.planning.parts import Parts
from shardfold.passes.solver.problem import CostArray, Indices

_UNUSED = -1


class _Features(NamedTuple):
    positions: list[int]  # by part: a number for its dimension and the parts before it there
    tiles: list[int]  # by dimension


class RouteEstimates:
    def __init__(self, parts: Parts, hardware: Hardware) -> None:
        self.parts, self.hardware = parts, hardware
        self._features: list[_Features] = []
        self._positions: dict[object, int] = {}
        self._tables: dict[tuple[bytes, bytes], tuple[CostArray, CostArray]] = {}
        self._number = functools.cache(self._add_layout)
        self._rates = functools.cache(self._link_rates)

    def number(self, tensor: Tensor, layout: Layout) -> int:
        return self._number(layout)

    def seconds(self, tensor: Tensor, sources: Indices, targets: Indices) -> CostArray:
        if (key := (sources.tobytes(), targets.tobytes())) not in self._tables:
            self._tables[key] = self._table(sources, targets)
        per_byte, latencies = self._tables[key]
        return latencies + per_byte * tensor.local_bytes(tensor.replicated)

    def route(self, tensor: Tensor, source: Layout, target: Layout) -> list[Layout]:
        """The layouts to ask for in turn, the target last; none if it is the source."""
        moves = find_route(tensor, source, (), target, self.parts.mesh, self.hardware).moves
        return [move.layout for move in moves]

    def _add_layout(self, layout: Layout) -> int:
        parts = self.parts.parts
        positions = [_UNUSED] * len(parts)
        for dim, axes in enumerate(layout):
            held = self.parts.numbers(axes)
            for index, part in enumerate(held):
                positions[part] = self._positions.setdefault((dim, held[:index]), len(self._positions))
            for part in range(len(parts)):
                if positions[part] == _UNUSED and any(map(parts[part].overlaps, axes)):  # only a piece of it is used
                    positions[part] = self._positions.setdefault((dim, axes, part), len(self._positions))
        self._features.append(_Features(positions, list(map(total_size, layout))))
        return len(self._features) - 1

    def _table(self, sources: Indices, targets: Indices) -> tuple[CostArray, CostArray]:
        """Seconds per byte of the whole tensor, and latencies."""
        before, tiles_before = (np.array(each)[:, None] for each in zip(*(self._features[n] for n in sources)))
        after, tiles_after = (np.array(each)[None] for each in zip(*(self._features[n] for n in targets)))
        moving = (before != _UNUSED) & (before != after)
        ratios = tiles_before / tiles_after
        surplus, lack = np.maximum(ratios, 1).prod(axis=2), np.maximum(1 / ratios, 1).prod(axis=2)
        share_before, share_after = 1 / tiles_before.prod(axis=2), 1 / tiles_after.prod(axis=2)
        least = np.minimum(share_before, share_after)
        exchanges = np.maximum(1, np.minimum((ratios > 1).sum(axis=2), (ratios < 1).sum(axis=2)))
        # Unless just the surplus leaves each dimension, tiles end up on the wrong devices.
        is_disordered = np.where(moving, self.parts.sizes, 1).prod(axis=2) > surplus * 1.001
        leaving = moving & (after == _UNUSED)
        gathered = np.where(leaving.any(axis=2, keepdims=True), leaving, moving)
        kept_shares = np.minimum(surplus, lack) ** (-1 / exchanges)
        per_byte, latencies = np.zeros(least.shape), np.zeros(least.shape)
        for kind, parts, count, sent in (
            (CollectiveKind.ALL_GATHER, gathered, 1, share_after - least),
            (CollectiveKind.ALL_TO_ALL, moving, exchanges, least * (1 - kept_shares)),
            (CollectiveKind.PERMUTE, moving, 1, least * is_disordered),
        ):
            masks, which = np.unique(parts @ (1 << np.arange(parts.shape[2])), return_inverse=True)
            rates = np.array([self._rates(kind, mask) for mask in masks.tolist()])[which.reshape(least.shape)]
            per_byte += count * sent * rates[..., 0]
            latencies += count * (sent > 0) * rates[..., 1]
        return per_byte, latencies

    def _link_rates(self, kind: CollectiveKind, mask: int) -> tuple[float, float]:
        if not mask:
            return 0, 0
        axes = self.parts.axes(tuple(part for part in range(len(self.parts.parts)) if mask >> part & 1))
        link = self.hardware.link(kind, axes, self.parts.mesh)
        return 1 / link.bandwidth, link.latency
