"""Finds the user's own constraints that cost time.

The solver's model is solved once more with all of them lifted. What each source line costs is then read off a far
smaller problem, in which a variable has only its labels with and without them. The whole cost model judges the best.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import Place
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.naming import model_frames
from shardfold.passes.planning.choices import Choice
from shardfold.passes.planning.doubt import MODEL_ERROR, is_sure_gain
from shardfold.passes.planning.finishing import Finisher
from shardfold.passes.planning.outcome import CostlyConstraint, Figures
from shardfold.passes.planning.planner import Planner
from shardfold.passes.planning.search import Search, solve_scaled
from shardfold.passes.solver.problem import Problem

_MOST_SCREENED = 16
_MOST_CONFIRMED = 2
_NEARLY_AS_GOOD = 0.8  # of the best saving: enough to prefer fewer lines


class _Group(NamedTuple):
    """Constraints that are lifted together."""

    places: frozenset[Place]  # whole lines
    variables: frozenset[int]


def costly_constraints(planner: Planner, now: Figures, limit: float) -> tuple[CostlyConstraint, ...]:
    """`now` is what `optimize` gives with all the constraints in place."""
    solved, found = planner.solved, []
    finisher = Finisher(planner.main, planner.setting, limit, planner.lower)
    for group in _suspects(planner):
        planner.setting.progress("trying a plan without one of your constraints")
        search = Search(planner.variables, planner.setting, limit, planner.estimate)
        search.try_models([solved.model.without_demands(group.variables)])
        if search.best and search.best.estimate.step_seconds < (1 - MODEL_ERROR) * solved.estimate.step_seconds:
            after = Figures.of(total := finisher.finish([search.best], None).estimate)
            is_quicker = after.step_seconds < (1 - MODEL_ERROR) * now.step_seconds
            fits = after.peak_memory_bytes <= max(limit, now.peak_memory_bytes)
            if is_quicker and fits and is_sure_gain(planner.baseline, total):
                speedup = now.step_seconds / after.step_seconds if after.step_seconds else math.inf
                found.append(CostlyConstraint(tuple(sorted(group.places)), speedup))
    return tuple(sorted(found, key=lambda each: -each.speedup))


def _suspects(planner: Planner) -> list[_Group]:
    """The dearest lines by the solver's cost, and a set of lines if it is much dearer than any one."""
    solved, members = planner.solved, planner.variables.members
    variables = [number for number, choices in enumerate(members) if all(map(_is_written, choices))]
    if not variables:
        return []
    problem = solved.model.without_demands(variables).problem
    least_saving = MODEL_ERROR * solved.cost
    free = solve_scaled(problem, solved.cost - least_saving, thorough=False)
    if solved.cost - free.cost <= least_saving:
        return []
    stakes = _stakes(problem, free.labels, {variable: solved.labels[variable] for variable in variables})

    def stake(group: _Group) -> float:
        return sum(stakes[variable] for variable in group.variables)

    def saving(group: _Group) -> float:
        kept = [np.unique(pair) for pair in zip(solved.labels, free.labels)]
        for variable in variables:
            is_lifted = variable in group.variables
            kept[variable] = (
                np.arange(len(problem.unary[variable])) if is_lifted else np.array([solved.labels[variable]])
            )
        return solved.cost - solve_scaled(problem.restricted(kept), math.inf, thorough=False).cost

    lines = sorted((each for each in _by_line(members, variables) if stake(each) > 0), key=lambda each: -stake(each))
    # Without locations, a line's copies in other layers and in the backward pass are known only by looking alike.
    alike: dict[object, list[_Group]] = defaultdict(list)
    for line in lines:
        first = members[min(line.variables)][0]
        alike[first.site.tensors, first.demand].append(line)
    sets = [_union(groups) for groups in [lines, *alike.values()][: _MOST_SCREENED // 2] if len(groups) > 1]
    savings = {group: saving(group) for group in dict.fromkeys([*lines[:_MOST_SCREENED], *sets])}
    dear = sorted((group for group in savings if savings[group] > least_saving), key=lambda group: -savings[group])
    nearly_best = [group for group in dear if savings[group] >= _NEARLY_AS_GOOD * savings[dear[0]]]
    if not nearly_best:
        return []
    fewest = min(nearly_best, key=lambda group: len(group.places))
    for line in reversed(lines[:_MOST_SCREENED]):
        rest = _Group(fewest.places - line.places, fewest.variables - line.variables)
        if line.variables < fewest.variables and saving(rest) >= _NEARLY_AS_GOOD * savings[dear[0]]:
            fewest = rest
    return list(dict.fromkeys([fewest, *(group for group in dear if group in lines)]))[:_MOST_CONFIRMED]


def _is_written(choice: Choice) -> bool:
    op = choice.value.op if choice.demand and choice.value and not choice.crossing else None
    return op is not None and op.name == ops.RESHARD and op.handle.name in (ops.CONSTRAINT, ops.RESHARD)


def _stakes(problem: Problem, labels: list[int], demanded: dict[int, int]) -> dict[int, float]:
    """What it would cost to put back each demand alone, with all other labels as they are."""
    stakes = dict.fromkeys(demanded, 0.0)
    for (u, v), table in problem.pairs.items():
        if u in demanded:
            stakes[u] += table[demanded[u], labels[v]] - table[labels[u], labels[v]]
        if v in demanded:
            stakes[v] += table[labels[u], demanded[v]] - table[labels[u], labels[v]]
    # In a chain of constraints, one alone may cost nothing.
    return {each: max(stake, math.ulp(0)) * (labels[each] != demanded[each]) for each, stake in stakes.items()}


def _by_line(members: list[list[Choice]], variables: list[int]) -> list[_Group]:
    """A variable stands for every repeat of a layer, and so ties their lines together."""
    groups: dict[Place, _Group] = {}
    written = [choice for variable in variables for choice in members[variable]]
    sources = _sources({each: tuple(model_frames(each.value.op)) for each in written if each.value and each.value.op})
    for variable in variables:
        places = frozenset(sources[each]._replace(column=0) for each in members[variable] if each in sources)
        group = _union([_Group(places, frozenset([variable])), *(groups[each] for each in places if each in groups)])
        groups |= dict.fromkeys(sorted(group.places), group)
    return list(dict.fromkeys(groups.values()))


def _sources(stacks: dict[Choice, tuple[Place, ...]]) -> dict[Choice, Place]:
    """Models constrain through a helper of their own. It is known by its callers asking for different shardings."""
    by_place: dict[Place, dict[Choice, tuple[Place, ...]]] = defaultdict(dict)
    for choice, stack in stacks.items():
        if stack:
            by_place[stack[0]][choice] = stack[1:]
    sources: dict[Choice, Place] = {}
    for place, callers in by_place.items():
        asked: dict[object, set[Sharding | None]] = defaultdict(set)
        for choice, stack in callers.items():
            asked[stack].add(choice.demand)
        sources |= dict.fromkeys(callers, place)
        if len(set(map(frozenset, asked.values()))) > 1:
            sources |= _sources(callers)
    return sources


def _union(groups: Iterable[_Group]) -> _Group:
    places, variables = zip(*groups)
    return _Group(frozenset().union(*places), frozenset().union(*variables))
