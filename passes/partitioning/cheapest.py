"""Picks our cheapest strategy for an op, given how its operands lie and how its results are wanted."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from shardfold.dialect.axes import Axes, Axis, merged, total_size, without_axes
from shardfold.dialect.factors import Kind
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.partitioning.collectives import Prices
from shardfold.passes.partitioning.router import find_route, least_sent_bytes, missing_bytes, route_seconds
from shardfold.passes.partitioning.sites import CONTRACTIONS, Site
from shardfold.passes.partitioning.strategies import own_strategies
from shardfold.passes.partitioning.strategy import Assignment, Strategy, by_rule, compute_seconds, own_seconds
from shardfold.passes.shardy.propagation.projection import Projection

_MOST_CANDIDATES = 216
_MOST_FACTORS = 5  # that an axis is tried on, beyond those on which some tensor has it
_A_BYTE_MORE = 1e-16  # seconds: among equal strategies, the one that touches least
_PARALLEL = (Kind.PASS_THROUGH, Kind.REDUCTION)

_Mover = Callable[[int, Layout, Axes, Layout], float]
"""The seconds that take a slot's tensor from a layout, with its partial axes, to another."""


def axes_by_factor(site: Site, layouts: Sequence[Layout], mesh: Mesh) -> list[dict[int, Axes]]:
    return [
        Projection(Sharding.of_layout(mesh, layout), mapping, site.rule.factors).axes
        for layout, mapping in zip(layouts, site.rule.mappings)
    ]


def following(site: Site, layouts: Sequence[Layout], mesh: Mesh) -> Strategy | None:
    """The strategy that leaves those first slots as they are and sends nothing, if there is one."""
    held = {f: axes for each in axes_by_factor(site, layouts, mesh) for f, axes in each.items() if axes}
    assignment = tuple([held.get(factor, ()) for factor in range(len(site.rule.factors))])
    if not _is_valid(site, assignment) or any(site.layout(assignment, s) != each for s, each in enumerate(layouts)):
        return None
    found = (each for each in own_strategies(site, assignment) if each.layouts[: len(layouts)] == tuple(layouts))
    return next((strategy for strategy in found if not strategy.collectives), None)


def idle_axes(site: Site, layouts: Sequence[Layout], free_axes: Axes) -> Axes:
    """Those along which a product would only be repeated."""
    is_heavy = site.signature.name in CONTRACTIONS or site.rule.work
    return without_axes(free_axes, tuple(set(itertools.chain(*itertools.chain(*layouts))))) if is_heavy else ()


def cheapest(
    site: Site,
    layouts: Sequence[Layout],
    sources: Sequence[Sequence[Layout]],
    free_axes: Axes,
    mesh: Mesh,
    prices: Prices,
    runs_per_sum: int = 1,
) -> Strategy:
    """`sources` has the layouts in which each operand is at hand; none, if it can be made in any.

    A loop may combine a partial result only once in `runs_per_sum` runs, if that leaves it in its layout.
    """
    count = site.rule.operand_count
    bandwidth = prices.best_bandwidth

    @functools.cache
    def routed(slot: int, source: Layout, partial: Axes, target: Layout) -> float:
        return route_seconds(find_route(site.tensors[slot], source, partial, target, mesh, prices), mesh, prices)

    @functools.cache
    def at_least(slot: int, source: Layout, partial: Axes, target: Layout) -> float:
        return least_sent_bytes(site.tensors[slot], source, partial, target) / bandwidth

    @functools.cache
    def missing(slot: int, needed: Layout) -> float:
        return min([missing_bytes(site.tensors[slot], each, needed) for each in sources[slot]], default=0)

    def fetching(strategy: Strategy, moving: _Mover) -> float:
        options = zip(range(count), sources, strategy.layouts)
        return sum([min([moving(slot, each, (), needed) for each in held]) for slot, held, needed in options if held])

    def finishing(strategy: Strategy, moving: _Mover) -> float:
        partial, produced = strategy.partial_axes, strategy.layouts[count:]
        seconds = sum([moving(slot, each, partial, layouts[slot]) for slot, each in enumerate(produced, count)])
        return seconds / runs_per_sum if partial and produced == tuple(layouts[count:]) else seconds

    # Routes are dear to find and fragments dearer to write, so each is put off for as long as a bound will do.
    bounds = []
    for assignment in _candidates(site, layouts, free_axes, mesh):
        plain = by_rule(site, assignment)
        floor = compute_seconds(site, plain, prices) + _A_BYTE_MORE * plain.touched_bytes
        bounds.append((floor + sum(map(missing, range(count), plain.layouts)) / bandwidth, floor, assignment, plain))
    best, least = None, math.inf
    for bound, floor, assignment, plain in sorted(bounds, key=lambda entry: entry[0]):
        if bound >= least:
            break
        is_parallel = all(f.kind in _PARALLEL for f, axes in zip(site.rule.factors, assignment) if axes)
        if best and any(
            floor + fetching(plain, inward) + (finishing(plain, outward) if is_parallel else 0) >= least
            for inward, outward in ((at_least, at_least), (routed, at_least), (routed, routed))
        ):
            continue
        fixed = fetching(plain, routed) + _A_BYTE_MORE * plain.touched_bytes
        for strategy in own_strategies(site, assignment):
            if (seconds := fixed + own_seconds(site, strategy, mesh, prices) + finishing(strategy, routed)) < least:
                best, least = strategy, seconds
    assert best is not None
    return best


def _candidates(site: Site, layouts: Sequence[Layout], free_axes: Axes, mesh: Mesh) -> Iterator[Assignment]:
    factors, held = site.rule.factors, axes_by_factor(site, layouts, mesh)
    named = {axis for each in (*(h.values() for h in held), *layouts) for axes in each for axis in axes}
    parts = list(dict.fromkeys(part for axis in sorted(named) for part in axis.cut_at(named)))
    parts += idle_axes(site, layouts, free_axes)
    on_slots = [{part: f for f, axes in each.items() for axis in axes for part in axis.cut_at(named)} for each in held]
    homes = [list(dict.fromkeys([None, *(each[part] for each in on_slots if part in each)])) for part in parts]
    largest = sorted((f for f, factor in enumerate(factors) if factor.size > 1), key=lambda f: -factors[f].size)
    elsewhere = [f for f in largest if factors[f].kind in _PARALLEL][:_MOST_FACTORS]
    wide = [list(dict.fromkeys([*own, *elsewhere])) for own in homes]
    if site.signature.is_elementwise:
        wide = homes
    options = next((each for each in (wide, homes) if math.prod(map(len, each)) <= _MOST_CANDIDATES), None)
    if options is not None:
        placings = list(itertools.product(*options))
    else:  # one slot leads, the others fill in, and one part may then go elsewhere
        led = [{k: f for each in (*on_slots, leader) for k, f in each.items()} for leader in on_slots]
        firsts = [tuple(each.get(part) for part in parts) for each in led]
        placings = [(*each[:at], f, *each[at + 1 :]) for each in firsts for at, own in enumerate(wide) for f in own]
    orders = list(dict.fromkeys(tuple(dict.fromkeys([*each, *parts])) for each in reversed(on_slots)))
    found: dict[Assignment, None] = {((),) * len(factors): None}
    for placing in placings:
        home = dict(zip(parts, placing))
        is_crowded = len(used := [f for f in placing if f is not None]) > len(set(used))
        for order in orders if is_crowded else orders[:1]:
            split: list[list[Axis]] = [[] for _ in factors]
            for part in order:
                if (factor := home[part]) is not None:
                    split[factor].append(part)
            found[tuple(map(merged, split))] = None
    return (assignment for assignment in found if _is_valid(site, assignment))


def _is_valid(site: Site, assignment: Assignment) -> bool:
    """No axis is used twice, and a dimension of several factors splits into whole blocks."""
    used = list(itertools.chain(*assignment))
    if any(one.overlaps(other) or not one.can_coexist(other) for one, other in itertools.combinations(used, 2)):
        return False
    return site.is_expressible(assignment) and all(
        site.rule.factors[factor].size % total_size(assignment[factor]) == 0 or site.may_pad_compounds
        for mapping in site.rule.mappings
        for members in mapping
        if len(members) > 1
        for factor in members
    )
