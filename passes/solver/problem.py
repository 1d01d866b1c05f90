"""The problem: give each variable one of its labels, at the least total cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CostArray = NDArray[np.float64]
Indices = NDArray[np.intp]


@dataclass
class Problem:
    unary: list[CostArray]
    pairs: dict[tuple[int, int], CostArray] = field(default_factory=dict)  # the lesser variable first, and on the rows
    constant: float = 0

    def add_pair(self, first: int, second: int, table: CostArray) -> None:
        """Never writes into a table or a unary cost, so that they may be shared."""
        if first == second:
            self.unary[first] = self.unary[first] + table.diagonal()
            return
        key, table = ((first, second), table) if first < second else ((second, first), table.T)
        self.pairs[key] = self.pairs[key] + table if key in self.pairs else table

    def cost(self, labels: Sequence[int]) -> float:
        unary = sum(costs[label] for costs, label in zip(self.unary, labels))
        return float(self.constant + unary + sum(table[labels[u], labels[v]] for (u, v), table in self.pairs.items()))

    def restricted(self, kept: Sequence[Indices]) -> "Problem":
        """The problem over only those labels of each variable, renumbered."""
        return Problem(
            [costs[labels] for costs, labels in zip(self.unary, kept)],
            {(u, v): table[kept[u]][:, kept[v]] for (u, v), table in self.pairs.items()},
            self.constant,
        )


class Solution(NamedTuple):
    labels: list[int]
    cost: float
    bound: float  # no labelling costs less


class Capacity(NamedTuple):
    """A side constraint: the chosen labels' usages must sum to at most `limit`."""

    usage: dict[int, CostArray]
    limit: float
