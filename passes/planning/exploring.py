"""Decides which meshes, and which divisions of them into parts, are searched, and how finely."""

import itertools
import math
from collections.abc import Callable, Iterable

from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.estimate import Estimate
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.planning.budget import BUDGET, passes, whole_work
from shardfold.passes.planning.labels import Window, propagated_arrangements
from shardfold.passes.planning.meshes import with_parts_as_axes
from shardfold.passes.planning.parts import Arrangement, Parts
from shardfold.passes.planning.search import WORTHWHILE, Search, Trial, is_hopeless, rank
from shardfold.passes.planning.setting import Setting
from shardfold.passes.planning.variables import Variables

_SHOWN_MESHES = 4
_MOST_AXES = 4  # of a mesh that we choose
_MOST_PARTS = 3  # that cuts may make of a mesh that is given
_FEW_VARIABLES = 100


class Explorer:
    def __init__(
        self, variables: Variables, setting: Setting, limit: float, estimate: Callable[[Plan], Estimate]
    ) -> None:
        self.variables, self.setting, self.limit, self.estimate = variables, setting, limit, estimate
        self.ranking: list[Trial] = []  # the best plan on each of the best meshes
        self._wanted = 1

    def explore(self, candidates: list[Parts], *, may_add_axes: bool) -> None:
        """Searches each, and then cuts a part of the best in two for as long as that pays."""
        self._wanted = _SHOWN_MESHES if may_add_axes else 1
        for parts in candidates:
            self._search(parts, BUDGET)
        best = None
        while best is not self.ranking[0]:
            best = self.ranking[0]
            for number, parts in self._promising_cuts(best, _MOST_AXES if may_add_axes else _MOST_PARTS):
                whole = with_parts_as_axes(parts)
                is_mesh = may_add_axes and self.setting.hardware.can_form(whole.mesh)
                if not (is_mesh and any(whole.sizes == each.sizes for each in candidates)):
                    # A fourth part seldom gains much.
                    budget = BUDGET if len(parts.parts) <= _MOST_PARTS else BUDGET // 8
                    self._search(whole if is_mesh else parts, budget, _after_cut(best, number))

    def _promising_cuts(self, best: Trial, most_parts: int) -> Iterable[tuple[int, Parts]]:
        """A part more makes the search several times slower, so large programs get fewer tries."""
        total, parts = best.estimate, best.model.parts
        is_quiet = best.peak_bytes <= self.limit and total.communication_seconds < 0.03 * total.step_seconds
        if len(parts.parts) >= most_parts or is_quiet or is_hopeless(best, self.limit):
            return []
        is_cheap = len(self.variables.members) < _FEW_VARIABLES or len(parts.parts) == 1
        return itertools.islice(parts.cuts(), 4 if is_cheap else min(2, self._wanted))

    def _search(self, parts: Parts, budget: float, window: Window | None = None) -> None:
        """Moves all parts at once if the budget allows. Otherwise those of the window, or else a few at a time."""
        search = Search(self.variables, self.setting, self.limit, self.estimate, self._ceiling(parts.mesh))
        if whole_work(self.variables, parts, has_latency=self.setting.hardware.has_latency) <= budget:
            search.explore([parts])
        elif window:
            search.explore([parts], window)
        else:
            search = self._descend(parts)
        if search.best:
            self._enter(search.best)

    def _descend(self, parts: Parts) -> Search:
        search = Search(self.variables, self.setting, self.limit, self.estimate)
        start = propagated_arrangements(self.variables, parts)
        for groups in passes(self.variables, parts):
            earlier = search.best
            for moving in groups:
                search.explore([parts], Window(moving, _arrangements(search.best) if search.best else start))
            if search.best is earlier:
                break
        return search

    def _ceiling(self, mesh: Mesh) -> float:
        """The solver's cost past which a plan on that mesh would not enter the ranking."""
        rivals = [each for each in self.ranking if each.plan.mesh == mesh] or self.ranking[self._wanted - 1 :]
        return rivals[0].cost * WORTHWHILE if rivals and rivals[0].peak_bytes <= self.limit else math.inf

    def _enter(self, trial: Trial) -> None:
        def merit(each: Trial) -> tuple[float, float]:
            peak, seconds = rank(each.estimate, self.limit)
            return peak, seconds / WORTHWHILE ** len(each.plan.mesh.axes)

        by_mesh: dict[Mesh, Trial] = {}
        for each in sorted([*self.ranking, trial], key=merit):
            by_mesh.setdefault(each.plan.mesh, each)
        self.ranking = list(by_mesh.values())[: self._wanted]


def _arrangements(trial: Trial) -> list[Arrangement]:
    numbers = trial.model.parts.numbers
    return [tuple(map(numbers, each[label])) for each, label in zip(trial.model.assignments, trial.labels)]


def _after_cut(trial: Trial, cut: int) -> Window:
    """The plan as it is, with the two pieces free to part."""

    def renumbered(held: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(new for old in held for new in ((cut, cut + 1) if old == cut else (old + (old > cut),)))

    return Window((cut, cut + 1), [tuple(map(renumbered, each)) for each in _arrangements(trial)])
