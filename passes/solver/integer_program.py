"""Solves a small problem with HiGHS: a binary per label, and a continuous variable per pair of labels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np

from shardfold.passes.solver.problem import Capacity, CostArray, Indices, Problem, Solution

# Budgets count nodes and not seconds, so that the same input gives the same plan.
_OPTIONS = {"output_flag": False, "threads": 1, "mip_rel_gap": 1e-4, "mip_max_nodes": 50}
_SCALE = 1e4  # costs are near 1 in total, and HiGHS's tolerances are absolute


def solve_exactly(problem: Problem, capacities: Sequence[Capacity] = ()) -> Solution | None:
    """None if it finds no labelling within the capacities."""
    if not problem.unary:
        return Solution([], problem.constant, problem.constant)
    starts = np.cumsum([0, *map(len, problem.unary)])
    objective = list(problem.unary)
    entries: list[tuple[Indices, Indices, CostArray]] = []  # rows, columns, values
    limits: list[tuple[float, float]] = []

    def labels_of(variable: int) -> Indices:
        return np.arange(starts[variable], starts[variable + 1])

    for variable, costs in enumerate(problem.unary):
        entries.append((np.full(len(costs), len(limits)), labels_of(variable), np.ones(len(costs))))
        limits.append((1, 1))
    column_count = int(starts[-1])
    for pair, table in problem.pairs.items():
        columns = column_count + np.arange(table.size)
        for variable, own_labels in zip(pair, np.indices(table.shape)):
            # The pairs in which a label takes part sum to that label's binary.
            count = len(problem.unary[variable])
            entries.append((len(limits) + own_labels.ravel(), columns, np.ones(table.size)))
            entries.append((len(limits) + np.arange(count), labels_of(variable), -np.ones(count)))
            limits += [(0, 0)] * count
        objective.append(table.ravel())
        column_count += table.size
    for usage, limit in capacities:
        unit = abs(limit) / _SCALE or 1
        entries += [(np.full(len(used), len(limits)), labels_of(v), used / unit) for v, used in usage.items()]
        limits.append((-highspy.kHighsInf, limit / unit))

    rows, columns, values = (np.concatenate(part) for part in zip(*entries))
    order = np.argsort(rows, kind="stable")
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in _OPTIONS.items():
        highs.setOptionValue(name, value)
    everything, binaries = np.arange(column_count, dtype=np.int32), int(starts[-1])
    highs.addVars(column_count, np.zeros(column_count), np.ones(column_count))
    highs.changeColsCost(column_count, everything, np.concatenate(objective) * _SCALE)
    highs.changeObjectiveOffset(problem.constant * _SCALE)
    highs.changeColsIntegrality(binaries, everything[:binaries], np.ones(binaries, dtype=np.uint8))
    row_starts = np.searchsorted(rows[order], np.arange(len(limits))).astype(np.int32)
    lower, upper = np.array(limits, dtype=float).T.copy()
    highs.addRows(len(limits), lower, upper, len(order), row_starts, columns[order].astype(np.int32), values[order])
    # HiGHS gives a calling thread one pool for life, and refuses a solve that asks for another size. So ours has a
    # thread of its own, and neither meets nor leaves a pool on the user's.
    with ThreadPoolExecutor(1) as caller:
        caller.submit(highs.run).result()
    solution = highs.getSolution()
    if not solution.value_valid:
        return None
    chosen = np.asarray(solution.col_value)
    labels = [int(chosen[labels_of(variable)].argmax()) for variable in range(len(problem.unary))]
    return Solution(labels, problem.cost(labels), highs.getInfo().mip_dual_bound / _SCALE)
