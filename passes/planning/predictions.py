"""Predicts what XLA makes of the original with some constraints added, and what else it would need."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from shardfold.dialect.axes import is_prefix
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.estimate import Estimate, estimate
from shardfold.passes.graph.nodes import ERASED, Graph, Op
from shardfold.passes.graph.twins import scratch_twin
from shardfold.passes.partitioning.xla.partitioner import natural_results
from shardfold.passes.planning.choices import Choice
from shardfold.passes.planning.doubt import is_sure_gain
from shardfold.passes.planning.planner import Planner
from shardfold.passes.planning.suggestions import Suggestion, Suggestions
from shardfold.passes.shardy.exporting.reshards import layout_of
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.xla_view import propagate_as_xla

_MOST_REVERSALS = 3

_SecondsByOperand = dict[tuple[int, int | None], float]
"""Seconds, by the position of an op and the index of its operand, if any."""


class Prediction(NamedTuple):
    chosen: list[Suggestion]
    share: float  # of the plan's saving
    is_sure: bool  # that it gains more than the cost model's error, and fits if the original does
    remedies: dict[Suggestion, float]  # to add next, with the share that each might bring; the dearest first
    first_departure: list[Suggestion]
    reversals: list[Suggestion]  # each settles an early conflict in favour of the operand that lost it


class Predictor:
    def __init__(self, planner: Planner, planned: Estimate, as_read: Graph) -> None:
        """`planned` is the estimate of the solver's layouts, which must save time."""
        self.planner, self.plan, self.as_read = planner, planned, as_read
        self.saving = planner.baseline.step_seconds - planned.step_seconds
        self.suggestions = Suggestions(planner.variables.choices, planner.inlined_ops, planner.solved.plan)
        results = [each for each in self.suggestions.spots if each.operand is None and not each.block.is_one_layout]
        self._large_results = _large(results)
        self._results = results
        self._planned_costs = _costs_by_operand(planned, planner.inlined_ops)

    def original(self) -> Prediction:
        """The planner has propagated and priced this already."""
        return self._read([], self.planner.inlined_ops, self.planner.baseline)

    def predict(self, chosen: list[Suggestion]) -> Prediction:
        setting = self.planner.setting
        setting.progress(f"trying {len(chosen)} constraints as advice")
        with scratch_twin(self.as_read) as graph:
            program = self.suggestions.apply(graph, chosen)
            import_graph(graph)
            propagate_as_xla(graph, setting.rules, setting.hardware.back_end)
            total = estimate(graph, setting.rules, setting.hardware, assumed_trips=setting.assumed_trips)
            return self._read(chosen, program, total)

    def _read(self, chosen: list[Suggestion], program: list[Op], total: Estimate) -> Prediction:
        costs, planned = _costs_by_operand(total, program), self._planned_costs
        excess: dict[Choice, float] = defaultdict(float)
        for place in costs | planned:
            if block := self.suggestions.blocks.get(place):
                excess[block] += costs.get(place, 0) - planned.get(place, 0)
        before = self.planner.baseline
        saving = before.step_seconds - total.step_seconds
        fits = total.memory.peak_bytes <= max(self.planner.setting.memory_limit, before.memory.peak_bytes)
        return Prediction(
            chosen,
            saving / self.saving,
            fits and is_sure_gain(before, total),
            self._remedies(program, excess, set(chosen)),
            _large([each for each in self._results if self.suggestions.departs(program, each)])[:1],
            list(islice(self._reversals(program), _MOST_REVERSALS)),
        )

    def _remedies(
        self, program: list[Op], excess: dict[Choice, float], chosen: set[Suggestion]
    ) -> dict[Suggestion, float]:
        suggestions, remedies = self.suggestions, dict[Suggestion, float]()
        for block in sorted((block for block in excess if excess[block] > 0), key=lambda block: -excess[block]):
            operands = suggestions.operands.get(block, {})
            # One stage at a time, as the result or the operands' definitions often set the rest right.
            for stage in ([Suggestion(block, None)], [suggestions.sources[each] for each in operands], operands):
                if found := [each for each in stage if each not in chosen and suggestions.departs(program, each)]:
                    for each in found:
                        remedies[each] = remedies.get(each, 0) + excess[block] / len(found) / self.saving
                    break
        return remedies

    def _reversals(self, program: list[Op]) -> Iterator[Suggestion]:
        mesh = self.plan.mesh
        for suggestion in self._large_results:
            op = program[self.suggestions.spots[suggestion][0].position]
            if op.state != ERASED and len(op.results) == 1 and len(op.operands) > 1:
                layouts = [layout_of(value) for value in (*op.operands, *op.results)]
                for layout in dict.fromkeys(natural_results(suggestion.block.site, layouts, mesh)):
                    if not all(map(is_prefix, layout, layouts[-1])):
                        yield suggestion._replace(override=Sharding.of_layout(mesh, layout))


def _large(suggestions: list[Suggestion]) -> list[Suggestion]:
    results = {suggestion: suggestion.block.site.tensors[-1] for suggestion in suggestions}
    sizes = {suggestion: tensor.local_bytes(tensor.replicated) for suggestion, tensor in results.items()}
    largest = max(sizes.values(), default=0)
    return [suggestion for suggestion, size in sizes.items() if size * 50 >= largest]


def _costs_by_operand(total: Estimate, program: list[Op]) -> _SecondsByOperand:
    """Charges each transfer to the operand of the original program that it serves, or else to the op."""
    positions = {op: position for position, op in enumerate(program)}
    costs: _SecondsByOperand = defaultdict(float)
    for transfer in total.transfers:
        op = transfer.op
        index = op.operands.index(transfer.value) if transfer.value in op.operands else None
        while op not in positions and op.results and op.results[0].uses:
            op, index = op.results[0].uses[0]
        if op in positions:
            costs[positions[op], index] += transfer.seconds
    return costs
