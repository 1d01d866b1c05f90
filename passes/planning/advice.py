"""Finds the few constraints that bring most of a plan's gain.

Our engine predicts what XLA makes of a module. So: add some constraints to the original, predict,
pin the costly values that depart from the plan, and repeat; then drop what proves needless.
Before that, try to settle the first conflicts the other way.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import is_prefix
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.estimate import Estimate, estimate
from shardfold.passes.graph.naming import ValueNames, is_in_backward_pass, source_of
from shardfold.passes.graph.nodes import ERASED, Graph, Op
from shardfold.passes.graph.twins import scratch_twin
from shardfold.passes.partitioning.context import GATHER
from shardfold.passes.partitioning.sites import CONTRACTIONS
from shardfold.passes.partitioning.xla.partitioner import natural_results, partition
from shardfold.passes.planning.choices import Choice
from shardfold.passes.planning.outcome import Advice, Constraint
from shardfold.passes.planning.pins import Pin, Pins
from shardfold.passes.planning.planner import Planner
from shardfold.passes.planning.search import Trial
from shardfold.passes.shardy.exporting.reshards import layout_of
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.xla_view import inline_calls, propagate_as_xla

_AIM, _ENOUGH = 0.97, 0.945  # shares of the saving: to be reached by adding, and kept while dropping
_ENOUGH_IF_SIMPLE, _WORTH_A_REVERSAL, _MOST_REVERSALS = 0.92, 0.1, 3
_WORK = 400_000  # ops to be propagated in all; each prediction takes the whole program
_WILFUL = CONTRACTIONS | {GATHER, ops.SCATTER}  # ops that XLA partitions by heuristics of its own

_SecondsByOperand = dict[tuple[int, int | None], float]
"""Seconds, by the position of an op and the index of its operand, if any."""


class _Prediction(NamedTuple):
    share: float  # of the plan's saving
    safe_share: float  # were XLA to do badly wherever we are unsure of it
    remedies: list[Pin]  # to add next
    first_departure: list[Pin]
    reversals: list[Pin]  # each settles an early conflict in favour of the operand that lost it


class Adviser:
    def __init__(self, planner: Planner, trial: Trial, as_read: Graph) -> None:
        self.planner, self.as_read = planner, as_read
        self.plan = plan = trial.estimate
        self.pins = Pins(planner.variables.choices, planner.inlined_ops, trial.plan)
        self.results = [pin for pin in self.pins.spots if pin.operand is None and not pin.block.is_one_layout]
        self.planned_costs = _costs_by_operand(plan, planner.inlined_ops)
        self.predictions_left = max(10, min(150, _WORK // len(planner.inlined_ops)))
        self._is_plain: dict[object, bool] = {}

    def choose(self) -> tuple[list[Pin], float]:
        chosen: list[Pin] = []
        now = self._predict(chosen)
        budget = self.predictions_left
        if shortcut := self._shortcut(now):
            return shortcut
        self.predictions_left = budget
        # Where a large tensor first departs is often the cause of all that follows.
        if (first := self._predict(now.first_departure)).safe_share > now.safe_share:
            chosen, now = now.first_departure, first
        while now.safe_share < _AIM and now.remedies and self.predictions_left > 0:
            chosen += now.remedies
            now = self._predict(chosen)
        floor = min(now.safe_share, _ENOUGH)
        stride = max(1, len(chosen) // 4)
        while stride and chosen:
            for start in reversed(range(0, len(chosen), stride)):
                fewer = chosen[:start] + chosen[start + stride :]
                if self.predictions_left > 0 and (trial := self._predict(fewer)).safe_share >= floor:
                    chosen, now = fewer, trial
            stride //= 2
        return [pin for pin in self.pins.spots if pin in chosen], now.share

    def _shortcut(self, now: _Prediction) -> tuple[list[Pin], float] | None:
        """Reversing a conflict or two is far simpler than following the plan, and often nearly as good."""
        chosen: list[Pin] = []
        while now.safe_share < _ENOUGH_IF_SIMPLE:
            trials = [(self._predict([*chosen, pin]), pin) for pin in now.reversals]
            best, pin = max(trials, key=lambda trial: trial[0].safe_share, default=(now, None))
            if pin is None or best.safe_share < now.safe_share + _WORTH_A_REVERSAL:
                return None
            now, chosen = best, [*chosen, pin]
        return chosen, now.share

    def apply(self, graph: Graph, chosen: list[Pin]) -> list[Op]:
        """Adds the constraints to a graph as read. Returns the ops that positions refer to."""
        inline_calls(graph)
        self.pins.apply(program := graph.walk(), chosen)
        return program

    def _predict(self, chosen: list[Pin]) -> _Prediction:
        setting, before = self.planner.setting, self.planner.baseline.step_seconds
        self.predictions_left -= 1
        setting.progress(f"trying {len(chosen)} constraints as advice")
        with scratch_twin(self.as_read) as graph:
            program = self.apply(graph, chosen)
            import_graph(graph)
            propagate_as_xla(graph, setting.rules, setting.hardware.back_end)
            total = estimate(graph, setting.rules, setting.hardware, assumed_trips=setting.assumed_trips)
            costs = _costs_by_operand(total, program)
            excess: dict[Choice, float] = defaultdict(float)
            doubt = 0.0
            for pin, spots in self.pins.spots.items():
                for spot in spots:
                    place = (spot.position, None if pin.operand is None else spot.number)
                    risk = self._risk(pin.block, program[spot.position]) if pin.operand is None else 0
                    excess[pin.block] += costs.get(place, 0) - self.planned_costs.get(place, 0) + risk
                    doubt += risk
            saving, planned_saving = before - total.step_seconds, before - self.plan.step_seconds
            remedies = dict.fromkeys(self._remedies(program, excess, set(chosen)))
            first, reversals = self._first_departure(program), islice(self._reversals(program), _MOST_REVERSALS)
            shares = saving / planned_saving, (saving - doubt) / planned_saving
            return _Prediction(*shares, list(remedies), first, list(reversals))

    def _risk(self, block: Choice, op: Op) -> float:
        """XLA is sure to do as we predict only where it has but to slice or gather. Elsewhere it may gather all."""
        site = block.site
        if site.signature.name not in _WILFUL or op.state == ERASED:
            return 0
        layouts = tuple(layout_of(value) for value in (*op.operands, *op.results))
        if (key := (block, layouts)) not in self._is_plain:
            used = partition(site, layouts, self.plan.mesh).strategy.layouts
            results = site.rule.operand_count
            self._is_plain[key] = all(
                all(map(is_prefix, wanted, had)) or (slot < results and all(map(is_prefix, had, wanted)))
                for slot, (had, wanted) in enumerate(zip(layouts, used))
            )
        largest = max(tensor.local_bytes(tensor.replicated) for tensor in site.tensors)
        return 0 if self._is_plain[key] else block.times * largest / self.plan.hardware.link_bandwidth

    def _remedies(self, program: list[Op], excess: dict[Choice, float], chosen: set[Pin]) -> Iterator[Pin]:
        """Mends the dearest blocks, until most of the excess that can be mended is covered."""
        pins, mendable = self.pins, []
        for block in sorted((block for block in excess if excess[block] > 0), key=lambda block: -excess[block]):
            operands = pins.operands.get(block, {})
            # One stage at a time, as the result or the operands' definitions often set the rest right.
            for stage in ([Pin(block, None)], [pins.sources[pin] for pin in operands], operands):
                if found := [pin for pin in stage if pin not in chosen and pins.departs(program, pin)]:
                    mendable.append((excess[block], found))
                    break
        # Large programs afford few predictions, and so mend more at once.
        left = sum(cost for cost, _ in mendable) * (0.6 if self.predictions_left > 20 else 0.95)
        for cost, found in mendable:
            if left > 0:
                yield from found
                left -= cost

    def _first_departure(self, program: list[Op]) -> list[Pin]:
        return _large([pin for pin in self.results if self.pins.departs(program, pin)])[:1]

    def _reversals(self, program: list[Op]) -> Iterator[Pin]:
        mesh = self.plan.mesh
        for pin in _large(self.results):
            op = program[self.pins.spots[pin][0].position]
            if op.state != ERASED and len(op.results) == 1 and len(op.operands) > 1:
                layouts = [layout_of(value) for value in (*op.operands, *op.results)]
                for layout in dict.fromkeys(natural_results(pin.block.site, layouts, mesh)):
                    if not all(map(is_prefix, layout, layouts[-1])):
                        yield pin._replace(override=Sharding.of_layout(mesh, layout))

    def describe(self, chosen: list[Pin], share: float) -> Advice:
        names, constraints = ValueNames(self.planner.graph), []
        for pin in chosen:
            spots = self.pins.spots_of(pin)
            spot = spots[0]
            op = self.planner.inlined_ops[spot.position]
            value = (op.results if pin.operand is None else op.operands)[spot.number]
            constraints.append(
                Constraint(
                    source_of(op),
                    op.signature.label,
                    None if pin.operand is None else spot.number,
                    names.of(value),
                    str(value.type),
                    spot.own,
                    spot.route,
                    len({spot.position for spot in spots}),
                    is_in_backward_pass(op),
                )
            )
        return Advice(tuple(constraints), share)


def _large(pins: list[Pin]) -> list[Pin]:
    results = {pin: pin.block.site.tensors[-1] for pin in pins}
    sizes = {pin: tensor.local_bytes(tensor.replicated) for pin, tensor in results.items()}
    largest = max(sizes.values(), default=0)
    return [pin for pin, size in sizes.items() if size * 50 >= largest]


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
