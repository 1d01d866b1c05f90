"""The labels of each variable: the ways to put the mesh's parts on its factors that the search considers."""

import functools
import itertools
import math
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.factors import Kind
from shardfold.passes.partitioning.cheapest import axes_by_factor
from shardfold.passes.partitioning.islands import may_be_island
from shardfold.passes.partitioning.sites import CONVOLUTION, Site
from shardfold.passes.partitioning.strategies import own_strategies
from shardfold.passes.partitioning.strategy import Assignment
from shardfold.passes.partitioning.xla.partitioner import must_be_whole
from shardfold.passes.planning.choices import Choice
from shardfold.passes.planning.demands import satisfies
from shardfold.passes.planning.parts import Arrangement, Parts, arrangements
from shardfold.passes.planning.variables import Variables
from shardfold.passes.shardy.exporting.reshards import layout_of

_LEAST_UNEVEN_SHARD = 32  # rows: a size that does not divide is split only if padding adds little


class Window(NamedTuple):
    """A coarser search moves only these parts, and leaves the others where they are."""

    moving: tuple[int, ...]
    start: list[Arrangement]  # by variable


class Labels:
    def __init__(self, variables: Variables, parts: Parts, window: Window | None = None) -> None:
        self.variables, self.parts, self.window = variables, parts, window
        demanded = {(choice.site.tensors[0].shape, choice.demand) for choice in variables.choices.all if choice.demand}
        self.are_all_parts = all(parts.can_spell(demand.layout) for _, demand in demanded)
        self.uneven = {
            (size, total_size(axes))
            for shape, demand in demanded
            for size, axes in zip(shape, demand.layout)
            if size % total_size(axes)
        }
        sizes = {size for members in variables.members for tensor in members[0].site.tensors for size in tensor.shape}
        counts = {1}
        for part in parts.sizes:
            counts |= {count * part for count in counts}
        self.uneven |= {(size, n) for size in sizes for n in counts if size % n and size >= _LEAST_UNEVEN_SHARD * n}
        self.may_be_ours = [
            not members[0].is_one_layout and all(each.op and may_be_island(each.op) for each in members)
            for members in variables.members
        ]
        self._axes = functools.cache(parts.axes)
        self._splittable = functools.cache(self._splittable_sizes)
        self._assignment_lists: dict[object, list[Assignment]] = {}
        self.assignments = [self._assignments_of(members) for members in variables.members]

    def without_demand(self, variable: int) -> list[Assignment]:
        """For a variable that holds a value: its labels, and then those that its demand rules out."""
        first = self.variables.members[variable][0]
        holder = Choice(first.site, None, first.times)
        holder.variable, holder.barred = variable, first.barred
        own, free = self.assignments[variable], self._free_assignments([holder])
        return self._assignment_lists.setdefault((id(own), id(free)), list(dict.fromkeys([*own, *free])))

    def _assignments_of(self, members: list[Choice]) -> list[Assignment]:
        found, crossing = self._free_assignments(members), members[0].crossing
        return [each + crossing.manual for each in found] if crossing else found

    def _free_assignments(self, members: list[Choice]) -> list[Assignment]:
        site, demand, barred = members[0].site, members[0].demand, members[0].barred
        if demand and demand.is_closed:
            return self._assignment_lists.setdefault(demand, [demand.layout])
        is_boundary = any(choice.is_boundary for choice in members)
        sizes = self._splittable(self.variables.site_number(members[0]), self.may_be_ours[members[0].variable])
        if any(choice.is_key for choice in members):
            sizes = (*sizes[:-1], 1)
        compound = tuple(members for mapping in site.rule.mappings for members in mapping if len(members) > 1)
        may_pad = not (compound or is_boundary or site.signature.name == ops.RESHAPE)
        if members[0].crossing:
            sizes, compound = site.tensors[0].shape, ()
        start = self.window.start[members[0].variable][: len(sizes)] if self.window else ((),) * len(sizes)
        key = (sizes, compound and site.rule, demand, is_boundary, may_pad, start, barred)
        if key not in self._assignment_lists:
            # What propagation gives is not always among the labels.
            for each in (start, ((),) * len(sizes)):
                found = self._assignments(each, barred, sizes, self.uneven if may_pad else set())
                if compound:
                    found = [assignment for assignment in found if site.is_expressible(assignment)]
                if is_boundary:
                    found = [layout for layout in found if all(axis.is_whole for axes in layout for axis in axes)]
                if found:
                    break
            if demand:
                found = list(dict.fromkeys([demand.layout, *(each for each in found if satisfies(each, demand))]))
            self._assignment_lists[key] = found
        return self._assignment_lists[key]

    def _splittable_sizes(self, number: int, may_be_ours: bool) -> tuple[int, ...]:
        site = self.variables.sites[number]
        factors, part = range(len(site.rule.factors)), tuple(sorted(self.parts.parts, key=lambda axis: axis.size)[:1])

        def can_split(factor: int) -> bool:
            if not must_be_whole(site, factor):
                return True
            alone = tuple(part if each == factor else () for each in factors)
            return may_be_ours and site.is_expressible(alone) and bool(own_strategies(site, alone))

        return tuple(_splittable_size(site, factor) if can_split(factor) else 1 for factor in factors)

    def _assignments(
        self, start: Arrangement, barred: frozenset[str], sizes: tuple[int, ...], uneven: set[tuple[int, int]]
    ) -> list[Assignment]:
        part_sizes = self.parts.sizes
        offered = self.window.moving if self.window else range(len(part_sizes))
        moving = [part for part in offered if self.parts.parts[part].name not in barred]
        staying = tuple(tuple(part for part in held if part not in moving) for held in start)
        factors = [factor for factor, size in enumerate(sizes) if size > 1]

        @functools.cache
        def divides(size: int, held: tuple[int, ...]) -> bool:
            count = math.prod(part_sizes[part] for part in held)
            return size % count == 0 or (size, count) in uneven

        # With few parts, every order within a factor is affordable.
        listed = dict.fromkeys([start, *arrangements(staying, moving, factors, all_orders=len(part_sizes) <= 2)])
        return [tuple(map(self._axes, each)) for each in listed if all(map(divides, sizes, each))]


def propagated_arrangements(variables: Variables, parts: Parts) -> list[Arrangement]:
    """For each variable, about what the graph's shardings make of it. Results count before operands."""
    found = []
    for first, *_ in variables.members:
        values = [*first.op.operands, *first.op.results] if first.op else filter(None, [first.value])
        arrangement: list[tuple[int, ...]] = [()] * len(first.site.rule.factors)
        for held in reversed(axes_by_factor(first.site, list(map(layout_of, values)), parts.mesh)):
            for factor, axes in held.items():
                used = set(itertools.chain(*arrangement))
                arrangement[factor] = arrangement[factor] or tuple(n for n in parts.numbers(axes) if n not in used)
        found.append(tuple(arrangement))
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
