"""Prices every option of every variable, for one mesh and one choice of its parts."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from shardfold.dialect import ops
from shardfold.dialect.axes import joined, merged, total_size
from shardfold.dialect.factors import Kind
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.partitioning.collectives import Tensor
from shardfold.passes.partitioning.context import REDUCE_WINDOW
from shardfold.passes.partitioning.islands import may_be_island
from shardfold.passes.partitioning.sites import CONVOLUTION, Site
from shardfold.passes.partitioning.strategies import own_strategies
from shardfold.passes.partitioning.strategy import VIEWS, Assignment, Strategy, own_seconds
from shardfold.passes.partitioning.xla.partitioner import finish, must_be_whole, xla_strategy
from shardfold.passes.planning.choices import Choice
from shardfold.passes.planning.demands import satisfies
from shardfold.passes.planning.parts import Parts, placements
from shardfold.passes.planning.routes import Router
from shardfold.passes.planning.variables import Port, Variables
from shardfold.passes.solver.problem import Costs, Indices, Problem

# Among plans of equal time, prefer the one that holds less: a byte costs this share of sending it.
_THRIFT = 2e-4
_IMPOSSIBLE_SECONDS = 1e6  # finite, for the solver's sake
_LEAST_UNEVEN_SHARD = 32  # rows: a size that does not divide is split only if padding adds little


class _Finishes(NamedTuple):
    """The ways to sum a result's partial values: a row per way, a column per strategy."""

    layouts: list[list[Layout]]
    numbers: Indices  # of those layouts, for the router
    seconds: Costs


class _Priced:
    """A site under each of a list of assignments."""

    def __init__(self, site: Site, assignments: list[Assignment], model: "Model", *, may_be_ours: bool) -> None:
        self.site, self.model, self.may_be_ours = site, model, may_be_ours
        self._whole = [factor for factor in range(len(site.rule.factors)) if must_be_whole(site, factor)]
        best = list(map(self._best, assignments))
        self.strategies = [strategy for strategy, _ in best]
        self.seconds = np.array([seconds for _, seconds in best])
        self.numbers = functools.cache(self._numbers)
        self.local_bytes = functools.cache(self._local_bytes)
        self.finishes = functools.cache(self._finishes)

    def _best(self, assignment: Assignment) -> tuple[Strategy, float]:
        """XLA's, unless it has none for this split, or would take a halo where we need only totals."""
        site, theirs = self.site, xla_strategy(self.site, assignment)
        options = [(theirs, self._seconds(theirs))]
        if site.rule.operand_count and any(assignment[factor] for factor in self._whole):
            options = [(theirs, _IMPOSSIBLE_SECONDS)]
        elif not (theirs.collectives and site.signature.name == REDUCE_WINDOW):
            return options[0]
        options += [(each, self._seconds(each)) for each in own_strategies(site, assignment) if self.may_be_ours]
        return min(options, key=lambda option: option[1])

    def _seconds(self, strategy: Strategy) -> float:
        hardware, mesh = self.model.hardware, self.model.parts.mesh
        seconds = _THRIFT * strategy.touched_bytes / hardware.link_bandwidth
        return seconds + (own_seconds(self.site, strategy, mesh, hardware) if self.site.rule.operand_count else 0)

    def _numbers(self, slot: int, tensor: Tensor) -> Indices:
        """Both ends of a route are numbered as the one tensor, though a merged shift sees it at another size."""
        return np.array([self.model.router.number(tensor, strategy.layouts[slot]) for strategy in self.strategies])

    def _local_bytes(self, slot: int) -> Costs:
        return np.array([self.site.tensors[slot].local_bytes(strategy.layouts[slot]) for strategy in self.strategies])

    def _finishes(self, slot: int) -> _Finishes:
        """An all-reduce, or a reduce-scatter into one of the dimensions."""
        tensor, model = self.site.tensors[slot], self.model
        is_partial = any(strategy.partial for strategy in self.strategies)
        ways = 1 + len(tensor.shape) * is_partial
        layouts = [[strategy.layouts[slot] for strategy in self.strategies] for _ in range(ways)]
        numbers = np.tile(self.numbers(slot, tensor), (ways, 1))
        seconds = np.full(numbers.shape, np.inf)
        seconds[0] = 0
        for label, strategy in enumerate(self.strategies):
            summed, natural = merged(sum(strategy.partial, ())), strategy.layouts[slot]
            # As is the first result of a batch norm, whose others are sums.
            is_split_already = any(axis.overlaps(used) for axis in summed for axes in natural for used in axes)
            for way in range(ways) if summed else ():
                layout, dim = natural, way - 1
                if way:
                    layout = (*natural[:dim], joined(natural[dim], summed), *natural[way:])
                    if is_split_already or tensor.shape[dim] % total_size(layout[dim]):
                        continue
                    layouts[way][label], numbers[way, label] = layout, model.router.number(tensor, layout)
                collectives = finish(self.site, slot, strategy, layout, model.parts.mesh).collectives
                seconds[way, label] = sum(model.hardware.seconds(each, model.parts.mesh) for each in collectives)
        return _Finishes(layouts, numbers, seconds)


class Model:
    def __init__(self, variables: Variables, parts: Parts, hardware: Hardware) -> None:
        self.variables, self.parts, self.hardware = variables, parts, hardware
        demanded = {(choice.site.tensors[0].shape, choice.demand) for choice in variables.choices.all if choice.demand}
        self.uneven = {
            (size, total_size(axes))
            for shape, demand in demanded
            for size, axes in zip(shape, demand.layout)
            if size % total_size(axes)
        }
        sizes = {size for members in variables.members for tensor in members[0].site.tensors for size in tensor.shape}
        counts = {
            math.prod(some) for n in range(len(parts.sizes)) for some in itertools.combinations(parts.sizes, n + 1)
        }
        self.uneven |= {(size, n) for size in sizes for n in counts if size % n and size >= _LEAST_UNEVEN_SHARD * n}
        self._may_be_ours = [
            not members[0].is_one_layout and all(each.op and may_be_island(each.op) for each in members)
            for members in variables.members
        ]
        self._splittable = functools.cache(self._splittable_sizes)
        self.router = Router(parts, hardware, frozenset(size for size, _ in self.uneven))
        self._assignment_lists: dict[object, list[Assignment]] = {}
        self._priced: dict[object, _Priced] = {}
        self._tables: dict[object, Costs] = {}
        self.assignments = [self._assignments_of(members) for members in variables.members]
        self.problem = Problem([np.zeros(len(each)) for each in self.assignments])
        for (variable, site), times in variables.work.items():
            self.problem.unary[variable] += times * self.priced(Port(variable, site, 0)).seconds
        for port, times in variables.unused_results.items():
            self.problem.unary[port.variable] += times * self.priced(port).finishes(port.slot).seconds[0]
        for (source, target), times in variables.traffic.items():
            self.problem.add_pair(source.variable, target.variable, times * self._table(source, target))

    def priced(self, port: Port) -> _Priced:
        site, assignments = self.variables.sites[port.site], self.assignments[port.variable]
        # Elementwise ops differ only in their tensors' sizes.
        is_plain, may_be_ours = self.variables.members[port.variable][0].is_one_layout, self._may_be_ours[port.variable]
        if (key := (site.tensors if is_plain else port.site, id(assignments), may_be_ours)) not in self._priced:
            self._priced[key] = _Priced(site, assignments, self, may_be_ours=may_be_ours)
        return self._priced[key]

    def largest_tensors(self) -> list[Costs]:
        """For each variable and label, the bytes on a device of the largest tensor that it makes or takes."""
        largest = [np.zeros(len(each)) for each in self.assignments]
        for variable, number in self.variables.work:
            priced = self.priced(Port(variable, number, 0))
            for slot in range(len(priced.site.tensors)) if priced.site.signature.name not in VIEWS else ():
                largest[variable] = np.maximum(largest[variable], priced.local_bytes(slot))
        return largest

    def strategy(self, port: Port, labels: list[int]) -> Strategy:
        return self.priced(port).strategies[labels[port.variable]]

    def produced_layout(self, source: Port, target: Port | None, labels: list[int]) -> Layout:
        """The layout in which a result is best had once summed, given where it goes next."""
        priced, label = self.priced(source), labels[source.variable]
        finishes, way = priced.finishes(source.slot), 0
        if target and len(finishes.layouts) > 1:
            tensor = priced.site.tensors[source.slot]
            goal = self.priced(target).numbers(target.slot, tensor)[[labels[target.variable]]]
            onward = self.router.seconds(tensor, finishes.numbers[:, label], goal)
            way = int(np.argmin(finishes.seconds[:, label] + onward[:, 0]))
        return finishes.layouts[way][label]

    def _table(self, source: Port, target: Port) -> Costs:
        producer = self.priced(source)
        tensor = producer.site.tensors[source.slot]
        goals = self.priced(target).numbers(target.slot, tensor)
        key = (producer, source.slot, goals.tobytes())
        if key not in self._tables:
            finishes = producer.finishes(source.slot)
            ways = zip(finishes.seconds, finishes.numbers)
            self._tables[key] = functools.reduce(
                np.minimum, (seconds[:, None] + self.router.seconds(tensor, starts, goals) for seconds, starts in ways)
            )
        return self._tables[key]

    def _assignments_of(self, members: list[Choice]) -> list[Assignment]:
        site, demand = members[0].site, members[0].demand
        if demand and demand.is_closed:
            return self._assignment_lists.setdefault(demand, [demand.layout])
        is_boundary = any(choice.is_boundary for choice in members)
        sizes = self._splittable(self.variables.site_number(members[0]), self._may_be_ours[members[0].variable])
        if any(choice.is_key for choice in members):
            sizes = (*sizes[:-1], 1)
        compound = tuple(members for mapping in site.rule.mappings for members in mapping if len(members) > 1)
        may_pad = not (compound or is_boundary or site.signature.name == ops.RESHAPE)
        key = (sizes, compound and site.rule, demand, is_boundary, may_pad)
        if key not in self._assignment_lists:
            found = self._assignments(sizes, self.uneven if may_pad else set())
            if compound:
                found = [assignment for assignment in found if site.is_expressible(assignment)]
            if is_boundary:
                found = [layout for layout in found if all(axis.is_whole for axes in layout for axis in axes)]
            if demand:
                found = list(dict.fromkeys([demand.layout, *(each for each in found if satisfies(each, demand))]))
            self._assignment_lists[key] = found
        return self._assignment_lists[key]

    def _splittable_sizes(self, number: int, may_be_ours: bool) -> tuple[int, ...]:
        site = self.variables.sites[number]
        factors, part = range(len(site.rule.factors)), min(self.parts.parts, key=total_size, default=())

        def can_split(factor: int) -> bool:
            if not must_be_whole(site, factor):
                return True
            alone = tuple(part if each == factor else () for each in factors)
            return may_be_ours and site.is_expressible(alone) and bool(own_strategies(site, alone))

        return tuple(_splittable_size(site, factor) if can_split(factor) else 1 for factor in factors)

    def _assignments(self, sizes: tuple[int, ...], uneven: set[tuple[int, int]]) -> list[Assignment]:
        part_sizes, axes_of = self.parts.sizes, functools.cache(self.parts.axes)
        factors = [factor for factor, size in enumerate(sizes) if size > 1]
        found = []
        # With few parts, every order within a factor is affordable.
        for placement in placements(len(part_sizes), len(factors), all_orders=len(part_sizes) <= 2):
            on_factor = dict(zip(factors, placement))
            counts = [
                (sizes[factor], math.prod(part_sizes[part] for part in held)) for factor, held in on_factor.items()
            ]
            if all(size % count == 0 or (size, count) in uneven for size, count in counts):
                found.append(tuple(axes_of(on_factor.get(factor, ())) for factor in range(len(sizes))))
        return found


def _splittable_size(site: Site, factor: int) -> int:
    """The size that the number of a factor's shards must divide. Slices and pads have it at two sizes."""
    size, kind, _ = site.rule.factors[factor]
    if kind == Kind.PERMUTATION and site.signature.name == ops.RESHAPE:
        return 1
    for tensor, mapping in zip(site.tensors, site.rule.mappings):
        for dim_size, members in zip(tensor.shape, mapping):
            if factor in members:
                size = math.gcd(size, dim_size)
    is_lone_window = (
        site.signature.name == CONVOLUTION and kind == Kind.PERMUTATION and factor not in site.factors_of(0)
    )
    return 1 if is_lone_window else size
