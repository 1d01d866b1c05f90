"""Eliminates, passes messages for a bound, and finishes with an integer program on the promising labels."""

from collections.abc import Sequence

import numpy as np

from shardfold.passes.solver.elimination import Reduction
from shardfold.passes.solver.integer_program import solve_exactly
from shardfold.passes.solver.messages import MessagePassing
from shardfold.passes.solver.problem import Capacity, Costs, Indices, Problem, Solution

_MOST_SWEEPS = 120
_SWEEPS_PER_CHECK = 6
_GOOD_GAP = 0.002
_SMALL_PROBLEM = 6_000  # pairs of labels: the integer program takes it whole
_PAIR_BUDGETS = (6_000, 30_000)


def solve(problem: Problem, *, cutoff: float = np.inf) -> Solution:
    """Gives up early, with the best so far, once the bound shows that nothing beats `cutoff`."""
    reduction = Reduction(problem)
    core = reduction.core
    exact = solve_exactly(core) if _pair_count(core, list(map(len, core.unary))) <= _SMALL_PROBLEM else None
    best = exact or _solve_core(core, cutoff)
    return Solution(reduction.expand(best.labels), best.cost, min(best.bound, best.cost))


def _solve_core(problem: Problem, cutoff: float) -> Solution:
    passing = MessagePassing(problem)
    best = Solution([], np.inf, -np.inf)
    for _ in range(_MOST_SWEEPS // _SWEEPS_PER_CHECK):
        bound = max(passing.sweep() for _ in range(_SWEEPS_PER_CHECK))
        labels = passing.rounded()
        progress = bound - best.bound
        best = _better(problem, best, labels)._replace(bound=max(bound, best.bound))
        if best.bound >= cutoff:
            return best
        if _is_good(best) or progress < _GOOD_GAP / 8 * best.cost:
            break
    for budget in _PAIR_BUDGETS:
        kept = _promising_labels(problem, passing.reduced_costs, best, budget)
        best = _better(problem, best, _solve_among(problem, kept) or best.labels)
        if _is_good(best):
            break
    return best


def _is_good(solution: Solution) -> bool:
    return solution.cost - solution.bound <= _GOOD_GAP * solution.cost


def _better(problem: Problem, best: Solution, labels: list[int]) -> Solution:
    cost = problem.cost(labels)
    return Solution(labels, cost, best.bound) if cost < best.cost else best


def _pair_count(problem: Problem, counts: Sequence[int]) -> int:
    return sum(counts[u] * counts[v] for u, v in problem.pairs)


def _promising_labels(problem: Problem, reduced_costs: Sequence[Costs], best: Solution, budget: int) -> list[Indices]:
    """The incumbent's label, and as many of the cheapest as the budget allows. None can be dearer than the gap."""
    within_gap = [int((costs <= best.cost - best.bound).sum()) for costs in reduced_costs]
    most = 1
    while most < max(within_gap) and _pair_count(problem, [min(count, most + 1) for count in within_gap]) <= budget:
        most += 1
    return [
        np.union1d(np.argsort(costs, kind="stable")[: min(count, most)], [label])
        for costs, count, label in zip(reduced_costs, within_gap, best.labels)
    ]


def _solve_among(problem: Problem, kept: Sequence[Indices]) -> list[int] | None:
    reduction = Reduction(problem.restricted(kept))
    solution = solve_exactly(reduction.core)
    return solution and [int(labels[index]) for labels, index in zip(kept, reduction.expand(solution.labels))]


def blend(problem: Problem, parents: Sequence[Sequence[int]], capacities: Sequence[Capacity]) -> list[int] | None:
    """The cheapest labelling within the capacities that takes each label from one of the parents."""
    kept = [np.unique(labels) for labels in zip(*parents)]
    narrowed = [Capacity({v: used[kept[v]] for v, used in usage.items()}, limit) for usage, limit in capacities]
    solution = solve_exactly(problem.restricted(kept), narrowed)
    return solution and [int(labels[index]) for labels, index in zip(kept, solution.labels)]
