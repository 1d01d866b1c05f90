"""Eliminates, passes messages for a bound, and finishes with an integer program on the promising labels."""

from collections.abc import Sequence

import numpy as np

from shardfold.passes.solver.elimination import Reduction
from shardfold.passes.solver.integer_program import solve_exactly
from shardfold.passes.solver.messages import MessagePassing
from shardfold.passes.solver.problem import Capacity, CostArray, Indices, Problem, Solution

_MOST_SWEEPS = 120
_SWEEPS_PER_CHECK = 6
_MOST_FIXES = 8
_GOOD_GAP = 0.002
_PAIR_BUDGET = 5_000  # pairs of labels in an integer program; its time grows steeply past this
_SMALL_PROBLEM = 1_500
_LARGEST_BLEND = 50_000


def solve(problem: Problem, *, cutoff: float = np.inf, thorough: bool = True) -> Solution:
    """Gives up early once the bound shows that nothing beats `cutoff`. Unless `thorough`, it only passes messages."""
    reduction = Reduction(problem)
    core = reduction.core
    exact = solve_exactly(core) if _pair_count(core, list(map(len, core.unary))) <= _SMALL_PROBLEM else None
    best = exact or _solve_core(core, cutoff, thorough)
    return Solution(reduction.expand(best.labels), best.cost, min(best.bound, best.cost))


def _solve_core(problem: Problem, cutoff: float, thorough: bool) -> Solution:
    passing = MessagePassing(problem)
    best = _converge(passing, Solution([], np.inf, -np.inf))
    best = best._replace(bound=passing.sweep())
    # Axes of one size give mirror-image optima, which rounding mixes up. Fixing a few variables picks a side.
    undecided = set(range(len(problem.unary)))
    for _ in range(_MOST_FIXES):
        if _is_good(best) or best.bound >= cutoff or not undecided:
            return best
        if passing.sweeps_left <= 0:
            break
        variable = max(sorted(undecided), key=lambda each: _stake(passing.reduced_costs[each]))
        undecided.remove(variable)
        passing.fix(variable, int(passing.reduced_costs[variable].argmin()))
        best = _converge(passing, best)
        if best.cost - passing.sweep() <= _GOOD_GAP * best.cost:
            break
    if thorough and not _is_good(best):
        kept = _promising_labels(problem, passing.reduced_costs, best)
        best = _better(problem, best, _solve_among(problem, kept) or best.labels)
    return best


def _converge(passing: MessagePassing, best: Solution) -> Solution:
    bound = -np.inf
    for _ in range(_MOST_SWEEPS // _SWEEPS_PER_CHECK):
        earlier, bound = bound, max(passing.sweep() for _ in range(_SWEEPS_PER_CHECK))
        best = _better(passing.problem, best, passing.rounded())
        if best.cost - bound <= _GOOD_GAP / 2 * best.cost or bound - earlier < _GOOD_GAP / 16 * bound:
            break
        if passing.sweeps_left <= 0:
            break
    return best


def _stake(reduced_costs: CostArray) -> float:
    """High for a variable that matters much, and whose two best labels are level."""
    ranked = np.sort(reduced_costs)
    typical = float(ranked[len(ranked) // 2])
    return typical if len(ranked) > 1 and ranked[1] <= typical / 20 else 0


def _is_good(solution: Solution) -> bool:
    return solution.cost - solution.bound <= _GOOD_GAP * solution.cost


def _better(problem: Problem, best: Solution, labels: list[int]) -> Solution:
    cost = problem.cost(labels)
    return Solution(labels, cost, best.bound) if cost < best.cost else best


def _pair_count(problem: Problem, counts: Sequence[int]) -> int:
    return sum(counts[u] * counts[v] for u, v in problem.pairs)


def _promising_labels(problem: Problem, reduced_costs: Sequence[CostArray], best: Solution) -> list[Indices]:
    """The incumbent's label, and as many of the cheapest as the budget allows. None can be dearer than the gap."""
    within_gap = [int((costs <= best.cost - best.bound).sum()) for costs in reduced_costs]
    most = 1
    while (
        most < max(within_gap) and _pair_count(problem, [min(count, most + 1) for count in within_gap]) <= _PAIR_BUDGET
    ):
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
    """The cheapest labelling within the capacities that takes each label from one of the parents, if few differ."""
    kept = [np.unique(labels) for labels in zip(*parents)]
    if _pair_count(problem, list(map(len, kept))) > _LARGEST_BLEND:
        return None
    narrowed = [Capacity({v: used[kept[v]] for v, used in usage.items()}, limit) for usage, limit in capacities]
    solution = solve_exactly(problem.restricted(kept), narrowed)
    return solution and [int(labels[index]) for labels, index in zip(kept, solution.labels)]
