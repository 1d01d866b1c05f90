"""Sequential tree-reweighted message passing (Kolmogorov, 2006): a lower bound, and a price for each label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardfold.passes.solver.problem import CostArray, Problem

_Vector = NDArray[Any]  # of single precision, which halves the time
_BARRED = 100  # costs are near 1 in total
_BUDGET = 3_000_000_000  # entries of tables that the sweeps may read
_PER_EDGE = 8_000  # what it costs to visit an edge at all, in entries


class _Edge:
    """One message serves both directions, as each pass overwrites what the last one left."""

    __slots__ = ("earlier", "later", "message", "table")

    def __init__(self, earlier: int, later: int, table: CostArray) -> None:
        self.earlier, self.later = earlier, later
        self.table = np.ascontiguousarray(table, dtype=np.float32)
        self.message: _Vector = np.zeros(table.shape[0], dtype=np.float32)


class MessagePassing:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._unary: list[_Vector] = [costs.astype(np.float32) for costs in problem.unary]
        self._to_later: list[list[_Edge]] = [[] for _ in problem.unary]
        self._to_earlier: list[list[_Edge]] = [[] for _ in problem.unary]
        for (earlier, later), table in problem.pairs.items():
            edge = _Edge(earlier, later, table)
            self._to_later[earlier].append(edge)
            self._to_earlier[later].append(edge)
        self._shares = [np.float32(1 / max(len(a), len(b), 1)) for a, b in zip(self._to_later, self._to_earlier)]
        self.sweeps_left = _BUDGET // (1 + sum(_PER_EDGE + table.size for table in problem.pairs.values()))
        self.reduced_costs = list(self._unary)
        """How much dearer than the bound a labelling with that label is, at least roughly."""

    def sweep(self) -> float:
        """Passes messages forward and back, and returns the bound."""
        variables = range(len(self._unary))
        self.sweeps_left -= 1
        for variable in variables:
            if edges := self._to_later[variable]:
                share = self._belief(variable) * self._shares[variable]
                for edge in edges:
                    message = (edge.table + (share - edge.message)[:, None]).min(axis=0)
                    edge.message = message - message.min()
        bound = self.problem.constant
        for variable in reversed(variables):
            belief = self._belief(variable)
            bound += float(least := belief.min())
            self.reduced_costs[variable] = belief = belief - least
            share = belief * self._shares[variable]
            for edge in self._to_earlier[variable]:
                message = (edge.table + (share - edge.message)).min(axis=1)
                bound += float(least := message.min())
                edge.message = message - least
        return bound

    def _belief(self, variable: int) -> _Vector:
        belief = self._unary[variable]
        for edge in (*self._to_earlier[variable], *self._to_later[variable]):
            belief = belief + edge.message
        return belief

    def fix(self, variable: int, label: int) -> None:
        """Bars the variable's other labels. Later bounds hold for that narrower problem only."""
        costs = self._unary[variable] + np.float32(_BARRED)
        costs[label] = self._unary[variable][label]
        self._unary[variable] = costs

    def rounded(self) -> list[int]:
        """Labels the variables in order, each given the earlier ones. Mirror-image optima can mislead it."""
        labels: list[int] = []
        for variable, costs in enumerate(self._unary):
            for edge in self._to_earlier[variable]:
                costs = costs + edge.table[labels[edge.earlier]]
            for edge in self._to_later[variable]:
                costs = costs + edge.message
            labels.append(int(costs.argmin()))
        return labels
