"""Finds what is worth changing in a sharded program, and words it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, total_size, without_axes
from shardfold.dialect.sharding import Layout
from shardfold.dialect.units import format_bytes
from shardfold.passes.cost.memory import Purpose
from shardfold.passes.cost.timing.transfers import Cause, Transfer
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.partitioning.lowering.sums import is_widening
from shardfold.passes.partitioning.sites import CONTRACTIONS, site_of, tensor_of
from shardfold.passes.partitioning.strategies.reduction import TOP_K
from shardfold.passes.partitioning.strategy import compute_seconds
from shardfold.passes.partitioning.trace import Compute
from shardfold.passes.partitioning.xla.partitioner import must_be_whole
from shardfold.passes.report.conflicts import LostAxis, blame_conflicts
from shardfold.passes.report.program_view import ProgramView, grouped
from shardfold.passes.report.proposals import Lead, moved_aside, reversed_conflict, split_further
from shardfold.passes.report.records import Finding, FindingKind, TensorGroup, axes_text, layout_text
from shardfold.passes.report.wording import counted
from shardfold.passes.shardy.exporting.reshards import layout_of

_LEAST_SHARE_OF_STEP = 0.01
_LEAST_SHARE_OF_PEAK = 0.05
_LARGE_TENSOR_BYTES = 1 << 20
_LARGE_HALO_SHARE = 0.25  # of a shard
# These are mistakes at any size.
_ALWAYS_REPORTED = (FindingKind.MISSING_RULE, FindingKind.REMATERIALIZATION, FindingKind.UNEVEN)

AtPeak = Sequence[tuple[TensorGroup, Sequence[Value]]]


def find_all(view: ProgramView, at_peak: AtPeak, annotated: Mapping[Value, Layout]) -> list[Lead]:
    """Those that cost time, most exposed first, and then those that cost only memory.

    `annotated` has the layouts that the user gave to the program's arguments.
    """
    leads = [
        *map(Lead, _missing_rules(view)),
        *_local_troubles(view),
        *_lost_axes(view),
        *_repeated_compute(view),
        *map(Lead, _padded(view)),
        *map(Lead, _trimmed(view, annotated)),
        *_replicated(view, at_peak),
    ]
    least = _LEAST_SHARE_OF_STEP * view.total.step_seconds

    def matters(finding: Finding) -> bool:
        return finding.kind in _ALWAYS_REPORTED or finding.wasted_memory_bytes > 0 or finding.seconds > least

    def rank(finding: Finding) -> tuple[float, float, int, int]:
        kind = list(FindingKind).index(finding.kind)
        return -finding.exposed_seconds, -finding.seconds, -finding.wasted_memory_bytes, kind

    return sorted((lead for lead in leads if matters(lead.finding)), key=lambda lead: rank(lead.finding))


def _priced(finding: Finding, transfers: Sequence[Transfer]) -> Finding:
    return finding._replace(
        seconds=math.fsum(transfer.seconds for transfer in transfers),
        exposed_seconds=math.fsum(transfer.exposed_seconds for transfer in transfers),
        sent_bytes=round(math.fsum(transfer.sent_bytes for transfer in transfers)),
    )


def _missing_rules(view: ProgramView) -> Iterator[Finding]:
    for alike in grouped(dict.fromkeys(view.total.ruleless_ops), lambda op: op.signature.label):
        op, members = alike[0], set(alike)
        title = f"{op.signature.label} has no sharding rule"
        detail = "Its operands are gathered, and every device runs all of it. Give it a rule, or a shard_map."
        tensor = view.sharded((*op.results, *op.operands)[0])
        finding = Finding(FindingKind.MISSING_RULE, title, detail, view.origin_of_all(alike), tensor, len(alike))
        yield _priced(finding, [transfer for transfer in view.total.transfers if transfer.op in members])


def _local_troubles(view: ProgramView) -> Iterator[Lead]:
    """Collectives that one op explains, wherever the shardings around it came from."""
    ruleless = set(view.total.ruleless_ops)
    troubles = [
        (kind, t)
        for t in map(_for_its_user, view.total.transfers)
        if t.op not in ruleless and (kind := _trouble(view, t))
    ]

    def likeness(trouble: tuple[FindingKind, Transfer]) -> tuple[object, ...]:
        kind, transfer = trouble
        if kind == FindingKind.REMATERIALIZATION:
            return kind, transfer.value.type, transfer.source, transfer.target
        return kind, view.likeness(transfer.op), transfer.op.operands[0].type

    for alike in grouped(troubles, likeness):
        (kind, first), transfers = alike[0], [transfer for _, transfer in alike]
        members = list(dict.fromkeys(transfer.op for transfer in transfers))
        origin = view.origin_of_all(members)
        title, detail = _WORDING[kind](origin.op, first)
        finding = Finding(kind, title, detail, origin, view.sharded(first.value, first.source), len(members))
        results = [op.results[0] for op in members if op.results and op.signature is first.op.signature]
        yield Lead(_priced(finding, transfers), results, moved_aside(view, first.op, first.collective.axes))


def _for_its_user(transfer: Transfer) -> Transfer:
    """A tensor that moves before a conversion widens it does so for the op that follows."""
    op = transfer.op
    is_early = is_widening(op) and len(op.results[0].uses) == 1 and layout_of(op.results[0]) == transfer.source
    return transfer._replace(op=op.results[0].uses[0][0]) if is_early else transfer


def _trouble(view: ProgramView, transfer: Transfer) -> FindingKind | None:
    op = transfer.op
    if transfer.cause == Cause.REMATERIALIZATION:
        return FindingKind.REMATERIALIZATION
    if transfer.cause == Cause.HALO:
        shard_bytes = tensor_of(transfer.value.type).local_bytes(transfer.source)
        return FindingKind.HALO if transfer.collective.result_bytes >= _LARGE_HALO_SHARE * shard_bytes else None
    if transfer.cause != Cause.RESHARD or op.name in ops.DOTS:
        return None
    if not view.rules.rule_of(op):  # a host callback, or else a constraint, region or return
        return FindingKind.GATHERED_DIMENSION if op.name == ops.CUSTOM_CALL else None
    site = site_of(op, view.rules)
    split = [f for axis in transfer.collective.axes for held in view.factors_with(op, axis.name) for f in held]
    is_gathered = op.name == ops.RESHAPE or any(must_be_whole(site, factor) for factor in split)
    return FindingKind.GATHERED_DIMENSION if is_gathered else None


_WORDING: Mapping[FindingKind, Callable[[str, Transfer], tuple[str, str]]] = {
    FindingKind.REMATERIALIZATION: lambda op, t: (
        f"{t.value.type} is fully rematerialized for {op}",
        f"XLA has no direct way from {layout_text(t.source)} to {layout_text(t.target)}, so every device gathers the"
        " whole tensor. Make the layouts agree, or move one axis at a time with a constraint in between.",
    ),
    FindingKind.GATHERED_DIMENSION: lambda op, t: (
        f"{op} cannot keep the split of {t.value.type} over {axes_text(t.collective.axes)}",
        f"It takes the tensor from {layout_text(t.source)} to {layout_text(t.target)}. "
        + (
            "XLA splits it only in a shard_map, which `optimize` can add."
            if op in TOP_K or op.startswith("@")
            else "Split a dimension that the op leaves alone."
        ),
    ),
    FindingKind.HALO: lambda op, t: (
        f"{op} shifts {t.value.type} along a dimension that {axes_text(t.collective.axes)} splits",
        f"Each device sends its neighbours {format_bytes(t.collective.result_bytes)}, with shards of"
        f" {format_bytes(tensor_of(t.value.type).local_bytes(t.source))}. Split a dimension that the op leaves alone.",
    ),
}


def _lost_axes(view: ProgramView) -> Iterator[Lead]:
    def likeness(conflict: LostAxis) -> tuple[object, ...]:
        values = (conflict.loser, conflict.result)
        return view.likeness(conflict.op), conflict.axis, *[(value.type, layout_of(value)) for value in values]

    def described(value: Value) -> str:
        tensor = view.sharded(value)
        return f"{tensor.label} ({tensor.type} as {layout_text(tensor.layout)})"

    # A conflict whose whole cost has a finding of its own adds nothing.
    blamed = {c: caused for c, caused in blame_conflicts(view).items() if not all(_trouble(view, t) for t in caused)}
    for alike in grouped(blamed, likeness):
        first, transfers = alike[0], [transfer for conflict in alike for transfer in blamed[conflict]]
        origin, result = view.origin_of_all(each.op for each in alike), view.sharded(first.result)
        rival = described(first.winner) if first.winner else "a later use of the result"
        elsewhere = len({transfer.op for transfer in transfers}.difference(conflict.op for conflict in alike))
        spreading = f" Other values follow it, and so cause collectives at {counted(elsewhere, 'more op')}."
        title = f"{first.loser.type} loses axis {first.axis} at {origin.op}"
        detail = (
            f"{described(first.loser)} and {rival} want {first.axis} on different dimensions. The second wins, and the"
            f" result is {result.type} as {layout_text(result.layout)}.{spreading if elsewhere else ''}"
        )
        finding = _priced(Finding(FindingKind.LOST_AXIS, title, detail, origin, result, len(alike)), transfers)
        yield Lead(finding, [each.result for each in alike], reversed_conflict(view, first))


def _repeated_compute(view: ProgramView) -> Iterator[Lead]:
    """One finding for each set of idle axes, as one cause tends to idle them in many ops."""
    total = view.total
    wasteful: list[tuple[Axes, float, list[Op]]] = []

    tasks = total.trace.body.walk() if total.trace else ()
    products = [task for task, _ in tasks if isinstance(task, Compute) and task.op.name in CONTRACTIONS]
    for same in grouped(products, lambda task: (id(task.decision), task.op.block)):
        alike, site, strategy = [task.op for task in same], same[0].decision.site, same[0].decision.strategy
        op, used = alike[0], tuple({axis: None for layout in strategy.layouts for axes in layout for axis in axes})
        if (copies := view.copies(op.results[0], used)) > 1:
            manual = view.sharded(op.results[0]).manual_axes
            idle = tuple(axis for axis in without_axes(total.mesh.axes, used) if axis.name not in manual)
            seconds = compute_seconds(site, strategy, total.hardware) * view.times(op) * len(alike)
            wasteful.append((idle, seconds * (1 - 1 / copies), alike))
    for same_axes in grouped(wasteful, lambda entry: entry[0]):
        idle, _, dearest = max(same_axes, key=lambda entry: entry[1])
        members = [op for entry in same_axes for op in entry[2]]
        count, origin = len(members), view.origin_of_all([dearest[0], *members])
        values = [op.results[0] for op in dearest]
        result = view.sharded(values[0])
        title = f"{total_size(idle)} devices along {axes_text(idle)} repeat the same {origin.op}"
        detail = (
            f"That leaves {counted(count, 'product')} unsplit along it. The dearest makes {result.type} as"
            f" {layout_text(result.layout)}. Put the axis on a batch or feature dimension."
        )
        seconds = math.fsum(entry[1] for entry in same_axes)
        finding = Finding(
            FindingKind.REPEATED_COMPUTE, title, detail, origin, result, count, seconds, exposed_seconds=seconds
        )
        yield Lead(finding, values, split_further(view, values[0]))


def _uneven_dims(value: Value, layout: Layout) -> list[tuple[int, Axes]]:
    sizes = value.type.shape if value.type.element_count else ()
    return [(size, axes) for size, axes in zip(sizes, layout) if axes and size % total_size(axes)]


def _does_not_divide(size: int, axes: Axes) -> str:
    return f"a dimension of {size} does not divide by {axes_text(axes)} ({total_size(axes)} ways)"


def _padded(view: ProgramView) -> Iterator[Finding]:
    """One finding for each size and its axes, as a dimension runs through many values."""
    buffers = [each for each in view.total.memory.buffers if each.local_bytes and each.purpose is Purpose.TENSOR]
    shapes = grouped(buffers, lambda buffer: (buffer.value.type, buffer.layout))
    uneven = [(dim, alike) for alike in shapes for dim in _uneven_dims(alike[0].value, alike[0].layout)]
    for entries in grouped(uneven, lambda entry: entry[0]):
        (size, axes), (first, *_) = entries[0]
        padded = size + -size % total_size(axes)
        members = [buffer for _, alike in entries for buffer in alike]
        held = sum(each.local_bytes for each in members if each.start <= view.total.memory.peak_step <= each.end)
        detail = f"XLA pads it to {padded}, and masks or moves the padding. Pad it yourself, or split another one."
        values = list(dict.fromkeys(buffer.value for buffer in members))
        origin, tensor = view.origin_of_all(values), view.sharded(first.value, first.layout)
        finding = Finding(FindingKind.UNEVEN, _does_not_divide(size, axes), detail, origin, tensor, len(values))
        yield finding._replace(wasted_memory_bytes=round(held * (1 - size / padded)))


def _trimmed(view: ProgramView, annotated: Mapping[Value, Layout]) -> Iterator[Finding]:
    uneven = [(dim, value) for value, layout in annotated.items() for dim in _uneven_dims(value, layout)]
    for entries in grouped(uneven, lambda entry: entry[0]):
        dim, first = entries[0]
        tensor = view.sharded(first)
        detail = (
            f"Arguments must split evenly, so {tensor.label} is {layout_text(tensor.layout)} and not"
            f" {layout_text(annotated[first])}. Pad it, or split another dimension."
        )
        wasted = sum(
            tensor_of(value.type).local_bytes(layout_of(value)) - tensor_of(value.type).local_bytes(annotated[value])
            for _, value in entries
        )
        finding = Finding(FindingKind.UNEVEN, _does_not_divide(*dim), detail, view.origin(first), tensor, len(entries))
        yield finding._replace(wasted_memory_bytes=round(wasted))


def _replicated(view: ProgramView, at_peak: AtPeak) -> Iterator[Lead]:
    large = [
        (g, values) for g, values in at_peak if g.tensor.copies > 1 and g.tensor.local_bytes >= _LARGE_TENSOR_BYTES
    ]
    for alike in grouped(large, lambda entry: (entry[0].tensor.type, entry[0].tensor.layout)):
        (_, tensor, _), foremost = alike[0]
        wasted = round(sum(group.held_bytes for group, _ in alike) * (1 - 1 / tensor.copies))
        if wasted >= _LEAST_SHARE_OF_PEAK * view.total.memory.peak_bytes:
            title = f"{tensor.type} is replicated on {tensor.copies} devices"
            detail = (
                f"At the memory peak, {tensor.label} lies as {layout_text(tensor.layout)} and takes"
                f" {format_bytes(tensor.local_bytes)} on each device. Split it over the axes that it does not use."
            )
            members = [value for _, values in alike for value in values]
            finding = Finding(FindingKind.REPLICATED, title, detail, view.origin_of_all(members), tensor, len(members))
            yield Lead(finding._replace(wasted_memory_bytes=wasted), foremost, split_further(view, foremost[0]))
