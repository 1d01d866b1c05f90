"""Copies out of the graph what users are to be told of a plan."""

from collections import defaultdict
from collections.abc import Iterable

from shardfold.dialect.units import format_bytes
from shardfold.passes.cost.estimate import Estimate
from shardfold.passes.cost.memory import Purpose
from shardfold.passes.graph.naming import ValueNames, source_of
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.sites import CONTRACTIONS, tensor_of
from shardfold.passes.planning.choices import Choice
from shardfold.passes.planning.folding import Repetition
from shardfold.passes.planning.outcome import Advice, ArgumentGroup, Figures, FoldedBlock, IslandGroup, Outcome
from shardfold.passes.planning.planner import Planner
from shardfold.passes.planning.search import Trial
from shardfold.passes.planning.setting import Setting


def describe(
    planner: Planner, trial: Trial, before: Figures, limit: float, advice: Advice | None, notices: Iterable[str]
) -> Outcome:
    main = planner.main
    is_staged = main.body.ops[-1] in trial.plan.islands
    return Outcome(
        planner.setting.hardware.name,
        trial.plan.mesh,
        limit,
        before,
        Figures.of(trial.estimate),
        is_planned=True,
        notices=(*notices, *_coarseness(trial)),
        gap=max(0, 1 - trial.bound / trial.cost) if trial.cost else 0,
        variable_count=len(planner.variables.members),
        folded=tuple(map(_folded_block, planner.variables.repetitions)),
        parameters=_argument_groups(planner, trial.plan),
        argument_shardings=tuple(map(trial.plan.sharding_of, main.body.arguments)),
        result_shardings=tuple(map(trial.plan.sharding_of, main.results)),
        islands=() if is_staged else _island_groups(planner, trial.plan),
        is_staged=is_staged,
        advice=advice,
    )


def notices_of(total: Estimate, setting: Setting) -> list[str]:
    notices = [
        f"{source_of(loop) or 'a loop'}: the loop's bound is known only at run time, so {setting.assumed_trips} trip"
        f"{'s were' if setting.assumed_trips != 1 else ' was'} assumed; --trips (trips=) sets another number"
        for loop in total.unbounded_loops[:1]
    ]
    for label, op in {op.signature.label: op for op in reversed(total.ruleless_ops)}.items():
        notices.append(f"{source_of(op)}: {label} has no sharding rule, so it runs unsplit; --rules (rules=) adds one")
    return notices


def _coarseness(trial: Trial) -> list[str]:
    if (window := trial.model.labels.window) is None:
        return []
    moving, count = len(window.moving), len(trial.model.parts.parts)
    how = f", and moved {moving} of the mesh's {count} parts at a time; the gap is for one such move" * (moving < count)
    return [f"the search was coarser, to keep to its budget: it estimated the cost of reshards{how}"]


def describe_overflow(planner: Planner, trial: Trial, limit: float) -> str:
    names = ValueNames(planner.graph)
    lines = [
        f"no plan fits in {format_bytes(limit)} per device on {trial.plan.mesh}; the lowest peak found is"
        f" {format_bytes(trial.peak_bytes)} ({trial.peak_bytes} bytes), and its largest tensors are:"
    ]
    tensors = [buffer for buffer in trial.estimate.memory.live_at_peak() if buffer.purpose is Purpose.TENSOR]
    for buffer in tensors[:6]:
        value, place = buffer.value, source_of(buffer.value)
        name = names.argument_name(value) or names.of(value)
        lines.append(f"  {format_bytes(buffer.local_bytes):>9}  {value.type}  {name}" + (f"  {place}" if place else ""))
    return "\n".join(lines)


def _island_groups(planner: Planner, plan: Plan) -> tuple[IslandGroup, ...]:
    groups: dict[str, list[Op]] = defaultdict(list)
    for op in planner.main.body.walk() if plan.islands else ():
        if op in plan.islands:
            groups[op.signature.label].append(op)
    return tuple(IslandGroup(label, len(alike), source_of(alike[0])) for label, alike in groups.items())


def _folded_block(repetition: Repetition) -> FoldedBlock:
    firsts = [chain[0].op for chain in repetition.chains if chain[0].op]
    products = [op for op in firsts if op.name in CONTRACTIONS]
    places = [place for op in products if (place := source_of(op))]
    return FoldedBlock(repetition.repeats, len(firsts), len(products), min(places, default=None))


def _argument_groups(planner: Planner, plan: Plan) -> tuple[ArgumentGroup, ...]:
    names, flows = ValueNames(planner.graph), planner.variables.choices.flows
    blocks = {chain[0]: index for index, each in enumerate(planner.variables.repetitions) for chain in each.chains}
    groups: dict[Choice, list[Value]] = defaultdict(list)
    for value in planner.main.body.arguments:
        if value in flows:
            groups[flows[value].source.fold].append(value)
    return tuple(
        ArgumentGroup(
            tuple(names.argument_name(value) or f"%arg{value.index}" for value in values),
            str(values[0].type),
            sharding,
            blocks.get(fold),
            len(values) * tensor_of(values[0].type).local_bytes(sharding.layout),
        )
        for fold, values in groups.items()
        if (sharding := plan.sharding_of(values[0]))
    )
