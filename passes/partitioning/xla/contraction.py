"""How XLA's partitioner splits a dot or convolution whose tensors disagree.

It looks for dimensions on which two of the three tensors have equally many tiles, groups the devices
by them, reshards the third tensor to fit, and goes on within a group. What finds no match is gathered.
"""

import itertools
import math
from collections.abc import Iterable

from shardfold.dialect.axes import Axes, is_prefix, joined, merged, split_off, total_size, without_axes
from shardfold.dialect.mesh import Mesh
from shardfold.passes.partitioning.sites import Site
from shardfold.passes.partitioning.strategy import Assignment

LHS, RHS, RESULT = 0, 1, 2


class _Grouping:
    def __init__(self, site: Site, held: list[dict[int, Axes]], mesh: Mesh) -> None:
        self.site, self.held = site, held  # `held` keeps only what is not yet grouped
        self.mesh = mesh
        self.devices = mesh.device_count  # in a group
        self.assignment: list[Axes] = [()] * len(site.rule.factors)
        self.waypoints: list[list[Assignment]] = [[], []]
        self.slices_result = False
        lhs, rhs, result = map(set, held)
        self.batch = sorted(lhs & rhs & result)
        self.contracting = sorted(lhs & rhs - result)
        self.free = [sorted(lhs & result - rhs), sorted(rhs & result - lhs)]

    def tiles(self, slot: int, factors: Iterable[int] | None = None) -> int:
        held = self.held[slot]
        return math.prod(total_size(held[factor]) for factor in (held if factors is None else factors))

    def group_bytes(self, slot: int) -> float:
        return self.site.tensors[slot].local_bytes(self.site.layout(self.assignment, slot))

    def group_by(self, leader: int, factors: list[int]) -> None:
        """Splits those factors as `leader` has them, and makes the other tensors give way."""
        chosen = {factor: self.held[leader][factor] for factor in factors}
        group = sum(chosen.values(), ())
        for slot, held in enumerate(self.held):
            displaced = sum((held[factor] for factor in chosen if factor in held), ())
            clashing = [f for f, axes in held.items() if f not in chosen and _overlap(axes, group)]
            if clashing and not chosen.keys() & held.keys():
                self._vacate(slot, clashing, group)
            for factor in clashing:
                # Where the tiles match but the axes do not, a permute swaps them.
                spare = tuple(axis for axis in displaced if not _overlap((axis,), group))
                rest = without_axes(held[factor], group)
                is_swap = total_size(rest) * total_size(spare) == total_size(held[factor])
                held[factor] = merged(rest + spare) if is_swap else rest
                displaced = () if is_swap else displaced
            held.update({factor: () for factor in chosen if factor in held})
        for factor, axes in chosen.items():
            self.assignment[factor] = joined(self.assignment[factor], axes)
        self.devices //= total_size(group)
        for slot in (LHS, RHS):
            held = self.held[slot]
            self.waypoints[slot].append(tuple(joined(axes, held.get(f, ())) for f, axes in enumerate(self.assignment)))

    def _vacate(self, slot: int, clashing: list[int], group: Axes) -> None:
        """A tensor without the grouped factors must be whole across the groups."""
        held, size = self.held[slot], total_size(group)
        self.slices_result |= slot == RESULT
        if self.devices // self.tiles(slot) % size == 0:  # it is replicated enough already, once permuted
            self._relabel(slot, clashing, group)
            return
        if self.tiles(slot, clashing) == size and not any(without_axes(held[factor], group) for factor in clashing):
            return
        classes = self.free if slot == RESULT else [self.contracting, self.free[slot]]
        fitting = next((factors for factors in classes if self.tiles(slot, factors) == size), None)
        held.update(dict.fromkeys(fitting or (held if slot == RESULT else clashing), ()))
        self._relabel(slot, clashing, group)

    def _relabel(self, slot: int, clashing: list[int], group: Axes) -> None:
        held = self.held[slot]
        for factor in clashing:
            kept = without_axes(held[factor], group)
            spare = without_axes(self.mesh.axes, (*sum(self.assignment, ()), *sum(held.values(), ()), *group))
            missing = total_size(held[factor]) // total_size(kept)
            held[factor] = merged(kept + split_off(spare, math.gcd(missing, total_size(spare)))[1])

    def step(self) -> bool:
        """Makes one grouping, in XLA's order of preference. False if none is left."""
        tiles, batch, contracting, everyone = self.tiles, self.batch, self.contracting, self.devices
        larger = LHS if self.group_bytes(LHS) >= self.group_bytes(RHS) else RHS
        if everyone <= 1:
            return False
        if tiles(LHS, batch) == everyone and all(self.held[LHS][f] == self.held[RHS][f] for f in batch):
            self.group_by(LHS, batch)
        elif 1 < tiles(RESULT, batch) == tiles(LHS, batch) == tiles(RHS, batch):
            self.group_by(RESULT, batch)
        elif tiles(LHS, contracting) == tiles(RHS, contracting) == everyone:
            self.group_by(larger, contracting)
        elif factors := self._matching_free_factors():
            self.group_by(RESULT, factors)
        elif tiles(LHS, contracting) == tiles(RHS, contracting) > 1:
            self.group_by(larger, contracting)
        elif factors := [f for f in contracting if tiles(LHS, [f]) == tiles(RHS, [f]) > 1]:
            self.group_by(larger, factors)
        elif 1 < tiles(RESULT, batch) in (tiles(LHS, batch), tiles(RHS, batch)):
            self._group_by_one_sided_batch()
        elif tiles(RESULT) > 1 and self._may_follow_result():
            self.group_by(RESULT, list(self.held[RESULT]))
        elif (side := self._lone_contracting_side()) is not None:
            self.group_by(side, contracting)
        else:
            return False
        return True

    def _group_by_one_sided_batch(self) -> None:
        """The other operand gives up all the tiles of its free or of its contracted dimensions, or else is gathered."""
        size = self.tiles(RESULT, self.batch)
        for side in (LHS, RHS):
            surplus = self.tiles(side) // self.tiles(side, self.batch) * size // self.devices
            if surplus > 1 and surplus not in (self.tiles(side, self.contracting), self.tiles(side, self.free[side])):
                self.held[side] = dict.fromkeys(self.held[side], ())
                self.held[1 - side].update(dict.fromkeys(self.contracting, ()))
                self.waypoints[side].append(tuple(self.assignment))
        self.group_by(RESULT, self.batch)

    def _may_follow_result(self) -> bool:
        """If the result is to be sliced after its sum, XLA reshards both operands to fit it only in simple cases."""
        if not self.slices_result or self.tiles(LHS) == self.tiles(RHS) == 1:
            return True
        return any(self.tiles(RESULT, factors) == self.devices for factors in (self.batch, *self.free))

    def _matching_free_factors(self) -> list[int]:
        own, wanted = ([self.tiles(slot, self.free[side]) for side, slot in enumerate(slots)] for slots in _SIDES)
        sides = [side for side in (LHS, RHS) if own[side] == wanted[side] > 1]
        if sides:  # the other operand is gathered, so keep the one that makes that cheaper
            return self.free[min(sides, key=lambda side: own[side] * self.group_bytes(1 - side) / self.tiles(1 - side))]
        side = next((side for side in (LHS, RHS) if own[side] > 1 and wanted[side] > 1), None)
        return (
            [] if side is None else [f for f in self.free[side] if self.tiles(side, [f]) == self.tiles(RESULT, [f]) > 1]
        )

    def _lone_contracting_side(self) -> int | None:
        """An operand that alone is split, on the contraction, and is dearer to gather than the result is to sum."""
        for side in (LHS, RHS):
            is_alone = (
                self.tiles(side, self.contracting) == self.devices and self.tiles(1 - side) == self.tiles(RESULT) == 1
            )
            if is_alone and self._elements(side) > self._elements(RESULT):
                return side
        return None

    def _elements(self, slot: int) -> float:
        return self.group_bytes(slot) / (self.site.tensors[slot].element_bytes or 1)


_SIDES = ((LHS, RHS), (RESULT, RESULT))


def _overlap(axes: Axes, others: Axes) -> bool:
    return any(axis.overlaps(other) for axis in axes for other in others)


def _agreed_split(held: list[dict[int, Axes]], factor_count: int) -> Assignment | None:
    """The operands' own split, if they agree and the result only adds the summed axes to it."""
    lhs, rhs, result = held
    split = tuple((lhs | rhs).get(factor, ()) for factor in range(factor_count))
    used = sum(split, ())
    if any(split[factor] != axes for factor, axes in lhs.items()):
        return None
    if any(one.overlaps(other) for one, other in itertools.combinations(used, 2)):
        return None
    summed = sum((axes for factor, axes in enumerate(split) if factor not in result), ())
    for factor, axes in result.items():
        if not is_prefix(split[factor], axes) or without_axes(axes, split[factor] + summed):
            return None
    return split


def split_contraction(site: Site, held: list[dict[int, Axes]], mesh: Mesh) -> tuple[Assignment, list[list[Assignment]]]:
    """Given each tensor's axes by factor: the split that XLA computes in, and those each operand passes through."""
    if agreed := _agreed_split(held, len(site.rule.factors)):
        return agreed, [[], []]
    grouping = _Grouping(site, held, mesh)
    while grouping.step():
        pass
    return tuple(grouping.assignment), grouping.waypoints
