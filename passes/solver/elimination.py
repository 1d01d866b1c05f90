"""Removes, exactly, the variables that have one label or at most two neighbours."""

from collections.abc import Sequence

import numpy as np

from shardfold.passes.solver.problem import CostArray, Problem

# Past this many additions, passing messages through a variable is quicker than removing it.
_MOST_WORK = 1_500_000


class Reduction:
    """`core` is the problem that remains; `expand` extends a labelling of it to the whole."""

    def __init__(self, problem: Problem) -> None:
        self._size = len(problem.unary)
        self._removed: list[tuple[int, CostArray, dict[int, CostArray]]] = []
        unary, constant = list(problem.unary), problem.constant
        # Each table has the labels of its own variable on the rows.
        tables: dict[int, dict[int, CostArray]] = {variable: {} for variable in range(self._size)}
        for (u, v), table in problem.pairs.items():
            tables[u][v], tables[v][u] = table, table.T
        pending = list(reversed(range(self._size)))
        while pending:
            variable = pending.pop()
            around, own = tables.get(variable), unary[variable]
            if around is None or not _is_removable(own, list(around.values())):
                continue
            del tables[variable]
            self._removed.append((variable, own, around))
            for other in around:
                del tables[other][variable]
            pending += around
            if len(own) == 1 or not around:
                constant += float(own.min())
                for other, table in around.items():
                    unary[other] = unary[other] + table[0]
            elif len(around) == 1:
                ((other, table),) = around.items()
                unary[other] = unary[other] + (table + own[:, None]).min(axis=0)
            else:
                (u, to_u), (v, to_v) = around.items()
                bridge = ((to_u + own[:, None])[:, :, None] + to_v[:, None, :]).min(axis=0) + tables[u].get(v, 0)
                tables[u][v], tables[v][u] = bridge, bridge.T
        self._kept = list(tables)
        numbers = {variable: number for number, variable in enumerate(self._kept)}
        self.core = Problem(
            [unary[variable] for variable in self._kept],
            {(numbers[u], numbers[v]): table for u in tables for v, table in tables[u].items() if u < v},
            constant,
        )

    def expand(self, core_labels: Sequence[int]) -> list[int]:
        labels = [0] * self._size
        for variable, label in zip(self._kept, core_labels):
            labels[variable] = label
        for variable, own, around in reversed(self._removed):
            labels[variable] = int(np.argmin(own + sum(table[:, labels[other]] for other, table in around.items())))
        return labels


def _is_removable(own: CostArray, tables: list[CostArray]) -> bool:
    if len(own) == 1 or len(tables) < 2:
        return True
    return len(tables) == 2 and tables[0].size * tables[1].shape[1] <= _MOST_WORK
