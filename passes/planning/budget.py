"""Counts the work of a search before it is done. Nothing here reads a clock, so one input gives one plan.

The unit is one pair of labels in the solver's tables, which costs about 30 bytes and a third of a microsecond.
"""

import itertools
import math
from collections.abc import Iterator

from shardfold.passes.planning.parts import Parts
from shardfold.passes.planning.variables import Variables

BUDGET = 40_000_000
"""For one division of one mesh."""

_PER_STRATEGY = 300
_PER_ROUTE = 0.5  # between two layouts of a tensor, in the route table
_PER_DETOUR = 0.002  # and for each other layout, as more of them are then one permute away
_PER_ESTIMATE = 4  # a pair of labels whose route is estimated
_PER_CHOICE = 300  # to judge a plan by the whole cost model
_MOST_PASSES = 4


def whole_work(variables: Variables, parts: Parts, *, has_latency: bool) -> float:
    """To move all parts at once."""
    devices, count = parts.mesh.device_count, len(parts.parts)
    # Without latency, tensors that divide alike share their routes.
    tensors = {
        (tuple(math.gcd(size, devices) for size in each.shape if math.gcd(size, devices) > 1), has_latency and each)
        for each in {tensor for site in variables.sites for tensor in site.tensors}
    }
    layouts = [_layout_count(len(divisors), count) for divisors, _ in tensors]
    return _work(variables, parts.sizes, 1) + sum(n**2 * (_PER_ROUTE + n * _PER_DETOUR) for n in layouts)


def affords_staging(variables: Variables, parts: Parts) -> bool:
    """Staging looks for our best strategy for every distinct op, and each part makes that four times the work."""
    return (len(variables.sites) << 2 * min(len(parts.parts), 5)) * _PER_STRATEGY <= 2 * BUDGET


def passes(variables: Variables, parts: Parts) -> Iterator[list[tuple[int, ...]]]:
    """Groups of parts to move in turn. A pass moves every part, and the groups are as large as the budget allows."""
    sizes, count = sorted(parts.sizes), len(parts.parts)

    def pass_work(width: int) -> float:
        moving = _work(variables, sizes[:width], _PER_ESTIMATE)
        return math.ceil(count / width) * (moving + _PER_CHOICE * len(variables.choices.all))

    # Two parts can change places. Beyond that, more passes bring more than larger groups do.
    widths = [each for each in range(2, count + 1) if pass_work(each) * (_MOST_PASSES if each > 2 else 1) <= BUDGET]
    width = max(widths, default=1)
    affordable = 1 if width == count else max(1, min(_MOST_PASSES, int(BUDGET // pass_work(width))))
    # The last parts have the quickest links, and so get the first pick. Later passes give each part new company.
    order = list(reversed(range(count)))
    for _ in range(affordable):
        ring = itertools.cycle(order)
        yield [tuple(sorted(itertools.islice(ring, width))) for _ in range(math.ceil(count / width))]
        order = [order[0], order[-1], *order[1:-1]]


def _work(variables: Variables, sizes: list[int], per_pair: int) -> float:
    counts, by_site = [], {}
    for members in variables.members:
        site, demand = members[0].site, members[0].demand
        if id(site) not in by_site:
            factors = site.rule.factors
            by_site[id(site)] = math.prod(1 + sum(factor.size >= size for factor in factors) for size in sizes)
        counts.append(1 if demand and demand.is_closed else by_site[id(site)])
    pairs = {(source.variable, target.variable) for source, target in variables.traffic}
    strategies = {number: counts[variable] for variable, number in variables.work}
    return per_pair * sum(counts[u] * counts[v] for u, v in pairs) + _PER_STRATEGY * sum(strategies.values())


def _layout_count(rank: int, parts: int) -> int:
    return sum(math.comb(parts, used) * math.prod(range(rank, rank + used)) for used in range(parts + 1))
