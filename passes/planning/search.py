"""Searches for the quickest plan that fits in memory."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from shardfold.passes.cost.estimate import Estimate
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.planning.assignment import assign
from shardfold.passes.planning.labels import Window
from shardfold.passes.planning.model import Model
from shardfold.passes.planning.parts import Parts
from shardfold.passes.planning.setting import Setting
from shardfold.passes.planning.variables import Variables
from shardfold.passes.solver.problem import Capacity, CostArray, Problem, Solution
from shardfold.passes.solver.solve import blend, solve

WORTHWHILE = 0.995  # a finer mesh must bring the time below this share to be kept
_LARGE_TENSOR = 0.02  # of the limit
_TIME_PER_MEMORY = 4  # where nothing fits, 1% of memory is worth this many of time
_TOKEN_SAVING = 0.01  # of the peak
_LARGE_PROGRAM = 10_000  # choices
_PAST_THE_LEANEST = 1.1
_FAR_OVER = 1.2
_MOST_PRICES = 8
_MOST_BLENDS = 4


class Trial(NamedTuple):
    """One of the solver's plans, as the whole cost model sees it."""

    model: Model
    labels: list[int]
    cost: float  # the solver's
    bound: float  # on the solver's cost, with no memory limit
    plan: Plan
    estimate: Estimate
    usage: dict[int, CostArray]  # the bytes live at this plan's peak, were each variable to take each label

    @property
    def peak_bytes(self) -> int:
        return self.estimate.memory.peak_bytes

    def capacity(self, limit: float) -> Capacity:
        explained = sum(used[self.labels[variable]] for variable, used in self.usage.items())
        return Capacity(self.usage, limit - (self.peak_bytes - explained))


def rank(total: Estimate, limit: float) -> tuple[float, float]:
    """Lower is better. To come nearer to fitting goes before speed."""
    peak = max(total.memory.peak_bytes, limit)
    if peak > limit == total.hardware.memory:
        # The user set no limit, and may well run what we think too large. Of plans that are about as lean, which
        # the estimate cannot tell apart, the quicker is then the better.
        return math.inf, total.step_seconds * (peak / limit) ** _TIME_PER_MEMORY
    return peak, total.step_seconds


def is_hopeless(trial: Trial, limit: float) -> bool:
    """Whether it is so far from fitting, in so large a program, that small changes are not worth their time."""
    return len(trial.model.variables.choices.all) > _LARGE_PROGRAM and trial.peak_bytes > _FAR_OVER * limit


class Search:
    def __init__(
        self,
        variables: Variables,
        setting: Setting,
        limit: float,
        estimate: Callable[[Plan], Estimate],
        ceiling: float = math.inf,
    ) -> None:
        """A plan whose cost to the solver is above the ceiling is of no interest."""
        self.ceiling = ceiling
        self.variables, self.limit, self.estimate = variables, limit, estimate
        self.hardware, self.progress = setting.hardware, setting.progress
        self.best: Trial | None = None

    def fits(self, trial: Trial) -> bool:
        return trial.peak_bytes <= self.limit

    def explore(self, candidates: Iterable[Parts], window: Window | None = None) -> None:
        """Solves for each way to divide the mesh, and keeps the best plan so far."""
        self.try_models(self._model(parts, window) for parts in candidates)

    def _model(self, parts: Parts, window: Window | None) -> Model:
        self.progress(f"solving for {' x '.join(map(str, parts.sizes))} devices")
        return Model(self.variables, parts, self.hardware, window)

    def try_models(self, models: Iterable[Model]) -> None:
        solved = [(solve_scaled(model.problem, self._cutoff()), model) for model in models]
        for solution, model in sorted(solved, key=lambda pair: pair[0].cost):
            if solution.cost < self._cutoff():
                trial = self._try(model, solution.labels, solution.bound)
                if not self.fits(trial):
                    self._squeeze(trial)

    def _cutoff(self) -> float:
        return self.best.cost * WORTHWHILE if self.best and self.fits(self.best) else self.ceiling

    def _squeeze(self, roomy: Trial) -> None:
        """Puts a price on memory, then mixes the plans found on either side of the limit."""
        model, trials = roomy.model, [roomy]
        low, high = 0.0, math.inf
        is_large = len(self.variables.choices.all) > _LARGE_PROGRAM  # and so each trial takes a second or so
        price = 0.05 * roomy.cost / roomy.peak_bytes
        # A large tensor would make a new peak wherever it is, even if no plan has had its peak there yet.
        usage = {v: np.maximum(0, used - _LARGE_TENSOR * self.limit) for v, used in enumerate(model.largest_tensors())}
        for _ in range(_MOST_PRICES):
            self.progress("trading time for memory")
            usage |= {variable: np.maximum(used, usage[variable]) for variable, used in trials[-1].usage.items()}
            unary = [costs + price * usage[variable] for variable, costs in enumerate(model.problem.unary)]
            labels = solve_scaled(Problem(unary, model.problem.pairs), math.inf, thorough=False).labels
            last = trials[-1]
            saved = sum(used[last.labels[variable]] - used[labels[variable]] for variable, used in last.usage.items())
            if high == math.inf and saved < min((last.peak_bytes - self.limit) / 4, _TOKEN_SAVING * last.peak_bytes):
                low, price = price, price * 5  # it cannot fit, and to estimate it would take longer than to solve
                continue
            known = next((trial for trial in trials if trial.labels == labels), None)
            trials.append(known or self._try(model, labels, roomy.bound))
            if self.fits(trials[-1]):
                high = price
            elif trials[-1].cost >= self._cutoff():
                break
            elif is_large and high == math.inf and trials[-1].peak_bytes > _PAST_THE_LEANEST * last.peak_bytes:
                break  # the price now only moves the peak elsewhere
            else:
                low = price
            if high < 2 * low or (high < math.inf and trials[-1].cost * WORTHWHILE <= roomy.cost):
                break
            price = price * 5 if high == math.inf else math.sqrt(high * (low or high / 25))
        for _ in range(0 if all(is_hopeless(trial, self.limit) for trial in trials) else _MOST_BLENDS):
            scale = 1 / roomy.cost
            mixed = blend(
                _scaled(model.problem, scale), [t.labels for t in trials], [t.capacity(self.limit) for t in trials]
            )
            if mixed is None or any(trial.labels == mixed for trial in trials):
                break
            trials.append(self._try(model, mixed, roomy.bound))
            if self.fits(trials[-1]):
                break

    def _try(self, model: Model, labels: list[int], bound: float) -> Trial:
        trial = self._evaluate(model, labels, bound)
        if self.best is None or rank(trial.estimate, self.limit) < rank(self.best.estimate, self.limit):
            self.best = trial
        return trial

    def _evaluate(self, model: Model, labels: list[int], bound: float) -> Trial:
        plan, deciders = assign(model, labels)
        total = self.estimate(plan)
        usage: dict[int, CostArray] = {}
        for buffer in total.memory.live_at_peak():
            if buffer.local_bytes and (port := deciders.get((buffer.value, buffer.layout))):
                usage[port.variable] = usage.get(port.variable, 0) + model.priced(port).local_bytes(port.slot)
        return Trial(model, labels, model.problem.cost(labels), bound, plan, total, usage)


def _scaled(problem: Problem, scale: float) -> Problem:
    return Problem([costs * scale for costs in problem.unary], {k: table * scale for k, table in problem.pairs.items()})


def solve_scaled(problem: Problem, cutoff: float, *, thorough: bool = True) -> Solution:
    """The solver's tolerances expect a total near 1."""
    scale = 1 / (sum(float(costs.min()) for costs in problem.unary) or 1)
    labels, cost, bound = solve(_scaled(problem, scale), cutoff=cutoff * scale, thorough=thorough)
    return Solution(labels, cost / scale, bound / scale)
