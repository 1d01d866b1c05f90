"""Prices every option of every variable, for one mesh and one choice of its parts."""

import copy
import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shardfold.dialect.axes import joined, merged, total_size
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.partitioning.collectives import Tensor
from shardfold.passes.partitioning.context import REDUCE_WINDOW
from shardfold.passes.partitioning.profiles import profile_of
from shardfold.passes.partitioning.sites import Site
from shardfold.passes.partitioning.strategies import own_strategies
from shardfold.passes.partitioning.strategy import VIEWS, Assignment, Strategy, own_seconds
from shardfold.passes.partitioning.xla.partitioner import finish, must_be_whole, xla_strategy
from shardfold.passes.planning.labels import Labels, Window
from shardfold.passes.planning.parts import Parts
from shardfold.passes.planning.route_estimates import RouteEstimates
from shardfold.passes.planning.routes import RouteTable
from shardfold.passes.planning.variables import Port, Variables
from shardfold.passes.solver.problem import CostArray, Indices, Problem

# Among plans of equal time, prefer the one that holds less: a byte costs this share of sending it.
_THRIFT = 2e-4
_IMPOSSIBLE_SECONDS = 1e6  # finite, for the solver's sake


class _Finishes(NamedTuple):
    """The ways to sum a result's partial values: a row per way, a column per strategy."""

    layouts: list[list[Layout]]
    numbers: Indices  # of those layouts, for the route table
    seconds: CostArray


class _Priced:
    """A site under each of a list of assignments."""

    def __init__(
        self, site: Site, assignments: list[Assignment], model: "Model", runs_per_sum: int, *, may_be_ours: bool
    ) -> None:
        self.site, self.model, self.runs_per_sum, self.may_be_ours = site, model, runs_per_sum, may_be_ours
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
        return np.array([self.model.routes.number(tensor, strategy.layouts[slot]) for strategy in self.strategies])

    def _local_bytes(self, slot: int) -> CostArray:
        return np.array([self.site.tensors[slot].local_bytes(strategy.layouts[slot]) for strategy in self.strategies])

    def _finishes(self, slot: int) -> _Finishes:
        """An all-reduce, or a reduce-scatter into one of the dimensions."""
        tensor, model = self.site.tensors[slot], self.model
        profile = profile_of(model.hardware.back_end, at_worst=True)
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
                    layouts[way][label], numbers[way, label] = layout, model.routes.number(tensor, layout)
                collectives = finish(self.site, slot, strategy, layout, model.parts.mesh, profile).collectives
                seconds[way, label] = sum(model.hardware.seconds(each, model.parts.mesh) for each in collectives)
        seconds[0] /= self.runs_per_sum
        return _Finishes(layouts, numbers, seconds)


class Model:
    def __init__(self, variables: Variables, parts: Parts, hardware: Hardware, window: Window | None = None) -> None:
        self.variables, self.parts, self.hardware = variables, parts, hardware
        self.labels = labels = Labels(variables, parts, window)
        uneven_sizes = frozenset(size for size, _ in labels.uneven)
        # The table has only layouts that are made of parts, and its routes may pass through an axis that is manual.
        is_estimated = window or not labels.are_all_parts or any(members[0].barred for members in variables.members)
        self.routes = RouteEstimates(parts, hardware) if is_estimated else RouteTable(parts, hardware, uneven_sizes)
        self._priced: dict[object, _Priced] = {}
        self._tables: dict[object, CostArray] = {}
        self.assignments = labels.assignments
        self._pose()

    def _pose(self) -> None:
        variables = self.variables
        self.problem = Problem([np.zeros(len(each)) for each in self.assignments])
        for (variable, site), times in variables.work.items():
            self.problem.unary[variable] += times * self.priced(Port(variable, site, 0)).seconds
        for port, times in variables.unused_results.items():
            self.problem.unary[port.variable] += times * self.priced(port).finishes(port.slot).seconds[0]
        self._own_seconds = [seconds.copy() for seconds in self.problem.unary]
        for (source, target), times in variables.traffic.items():
            self.problem.add_pair(source.variable, target.variable, times * self._table(source, target))

    def without_demands(self, lifted: Iterable[int]) -> "Model":
        """Those variables get every layout, after the labels that they have. All other prices are reused."""
        model = copy.copy(self)
        model.assignments = list(self.assignments)
        for variable in lifted:
            model.assignments[variable] = self.labels.without_demand(variable)
        model._pose()
        return model

    def with_hiding(self, hidden_share: float) -> "Model":
        """The same options, with that share taken off the price of what is not on the critical path."""
        model, hideable = copy.copy(self), self.variables.hideable_traffic
        model.problem = Problem([seconds.copy() for seconds in self._own_seconds])
        for (source, target), times in self.variables.traffic.items():
            exposed = times - hidden_share * hideable[source, target]
            model.problem.add_pair(source.variable, target.variable, exposed * self._table(source, target))
        return model

    def priced(self, port: Port) -> _Priced:
        site, assignments = self.variables.sites[port.site], self.assignments[port.variable]
        # Elementwise ops differ only in their tensors' sizes.
        is_plain, may_be_ours = (
            self.variables.members[port.variable][0].is_one_layout,
            self.labels.may_be_ours[port.variable],
        )
        runs = self.variables.runs_per_sum.get(port.variable, 1)
        if (key := (site.tensors if is_plain else port.site, id(assignments), may_be_ours, runs)) not in self._priced:
            self._priced[key] = _Priced(site, assignments, self, runs, may_be_ours=may_be_ours)
        return self._priced[key]

    def largest_tensors(self) -> list[CostArray]:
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
        if target and priced.strategies[label].partial:
            tensor = priced.site.tensors[source.slot]
            goal = self.priced(target).numbers(target.slot, tensor)[[labels[target.variable]]]
            onward = self.routes.seconds(tensor, finishes.numbers[:, label], goal)
            way = int(np.argmin(finishes.seconds[:, label] + onward[:, 0]))
        return finishes.layouts[way][label]

    def _table(self, source: Port, target: Port) -> CostArray:
        producer = self.priced(source)
        tensor = producer.site.tensors[source.slot]
        goals = self.priced(target).numbers(target.slot, tensor)
        key = (producer, source.slot, goals.tobytes())
        if key not in self._tables:
            finishes = producer.finishes(source.slot)
            starts, rows = np.unique(finishes.numbers, return_inverse=True)
            onward = self.routes.seconds(tensor, starts, goals)
            ways = zip(finishes.seconds, rows.reshape(finishes.numbers.shape))
            self._tables[key] = functools.reduce(np.minimum, (seconds[:, None] + onward[row] for seconds, row in ways))
        return self._tables[key]
