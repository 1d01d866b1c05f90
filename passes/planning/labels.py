"""The labels of each variable: the ways to put the mesh's parts on its factors that the search considers."""

import functools
import itertools
import math

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.factors import Kind
from shardfold.passes.partitioning.islands import may_be_island
from shardfold.passes.partitioning.sites import CONVOLUTION, Site
from shardfold.passes.partitioning.strategies import own_strategies
from shardfold.passes.partitioning.strategy import Assignment
from shardfold.passes.partitioning.xla.partitioner import must_be_whole
from shardfold.passes.planning.choices import Choice
from shardfold.passes.planning.demands import satisfies
from shardfold.passes.planning.parts import Parts, arrangements
from shardfold.passes.planning.variables import Variables

_LEAST_UNEVEN_SHARD = 32  # rows: a size that does not divide is split only if padding adds little


class Labels:
    def __init__(self, variables: Variables, parts: Parts) -> None:
        self.variables, self.parts = variables, parts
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
        self.may_be_ours = [
            not members[0].is_one_layout and all(each.op and may_be_island(each.op) for each in members)
            for members in variables.members
        ]
        self._splittable = functools.cache(self._splittable_sizes)
        self._assignment_lists: dict[object, list[Assignment]] = {}
        self.assignments = [self._assignments_of(members) for members in variables.members]

    def _assignments_of(self, members: list[Choice]) -> list[Assignment]:
        site, demand = members[0].site, members[0].demand
        if demand and demand.is_closed:
            return self._assignment_lists.setdefault(demand, [demand.layout])
        is_boundary = any(choice.is_boundary for choice in members)
        sizes = self._splittable(self.variables.site_number(members[0]), self.may_be_ours[members[0].variable])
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
        for arrangement in arrangements(len(part_sizes), len(factors), all_orders=len(part_sizes) <= 2):
            on_factor = dict(zip(factors, arrangement))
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
