"""The phrases and tables that the terminal, notebook and page forms of a report share. All is unescaped text."""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shardfold.dialect.diagnostics import Place
from shardfold.dialect.units import format_bytes, format_flops, format_seconds
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.report.comparison import changes
from shardfold.passes.report.records import (
    Assessment,
    CollectiveGroup,
    Finding,
    OpOrigin,
    Remedy,
    ShardedValue,
    Stretch,
    axes_text,
    layout_text,
)

_MOST_LINES = 4  # to name for one row
_LEAST_CHANGE = 0.001  # of a total


class Figure(NamedTuple):
    """A cell that sorts by its amount."""

    text: str
    amount: float

    def __str__(self) -> str:
        return self.text


class Row(NamedTuple):
    cells: tuple[Figure | str, ...]
    tensor: ShardedValue | None


class Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[Row]
    is_of_changes: bool = False  # its figures are differences from a baseline


class Total(NamedTuple):
    label: str
    text: str
    remark: str
    change: int = 0  # 1 if it is above the baseline's, and -1 if below


def heading(costs: Assessment) -> str:
    mesh = costs.mesh._replace(axes=tuple(axis for axis in costs.mesh.axes if axis.size > 1))
    devices = f"{mesh.device_count:,} devices ({mesh})" if mesh.axes else "one device"
    return f"Per device and step, on {devices}, assuming {costs.hardware.name} hardware"


def totals(costs: Assessment, baseline: Assessment | None) -> list[Total]:
    def total(label: str, field: str, written: Callable[[float], str], remark: str) -> Total:
        amount = getattr(costs, field)
        if baseline is None:
            return Total(label, written(amount), remark)
        change, words = _compared(amount, getattr(baseline, field), written)
        return Total(label, written(amount), f"{words} of {baseline.name or 'the other module'}", change)

    shares = f"{format_seconds(costs.compute_seconds)} compute + {format_seconds(costs.exposed_seconds)} collectives"
    if hidden := _hidden(costs.communication_seconds, costs.exposed_seconds):
        shares = f"{shares.removesuffix('collectives')}exposed collectives; {hidden}"
    runs = sum(group.times for group in costs.collectives)
    capacity = f"of {format_bytes(costs.hardware.memory)}, " if math.isfinite(costs.hardware.memory) else ""
    peak = f"{capacity}at {origin_text(costs.peak.origin)}" if costs.peak else ""
    on_host = total("Host memory", "host_memory_bytes", format_bytes, "for each device, apart from its own")
    return [
        total("Modelled step time", "step_seconds", format_seconds, shares),
        total("Sent", "sent_bytes", format_bytes, f"in {counted(runs, 'collective')}"),
        total("Compute", "flops", format_flops, "in products and attention kernels"),
        total("Peak memory", "peak_memory_bytes", format_bytes, peak),
        *([on_host] if costs.host_memory_bytes or (baseline and baseline.host_memory_bytes) else []),
        *_compiled_totals(costs, baseline),
    ]


def _compiled_totals(costs: Assessment, baseline: Assessment | None) -> Iterator[Total]:
    if not costs.compiled:
        return
    other = baseline.compiled if baseline else costs
    whose = f"of {baseline.name or 'the other module'}" if baseline else "predicted"
    figures: list[tuple[str, str, Callable[[float], str], str]] = [
        (
            "Compiled step time",
            "step_seconds",
            format_seconds,
            f"modelled from the schedule of {costs.compiled.compiler}",
        ),
        ("Compiled, sent", "sent_bytes", format_bytes, f"in {counted(costs.compiled.collective_runs, 'collective')}"),
        ("Compiled memory", "peak_memory_bytes", format_bytes, "arguments, results and temporaries"),
    ]
    for label, field, written, remark in figures:
        amount = getattr(costs.compiled, field)
        change, words = _compared(amount, getattr(other, field), written)
        yield Total(label, written(amount), f"{words} {whose}; {remark}", change if baseline else 0)


def _compared(amount: float, other: float, written: Callable[[float], str]) -> tuple[int, str]:
    """The sign of the difference, and words such as `12% less than the 228 ms`."""
    if abs(amount - other) <= _LEAST_CHANGE * other:
        return 0, f"the same as the {written(other)}"
    if not other:
        return 1, f"up from the {written(other)}"
    if amount >= 2 * other:
        return 1, f"{float(f'{amount / other:.3g}'):,g} times the {written(other)}"
    # Only nothing at all is 100% less.
    percent = min(round(100 * abs(amount / other - 1), 1), 99.9 if amount else 100)
    return (
        1 if amount > other else -1
    ), f"{percent:g}% {'more' if amount > other else 'less'} than the {written(other)}"


def compiled_table(compiled: Compiled) -> Table:
    rows = [
        Row(
            (
                Figure(format_seconds(each.seconds), each.seconds),
                *(Figure(format_bytes(amount), amount) for amount in (each.sent_bytes, each.operand_bytes)),
                *(Figure(f"{count:,}", count) for count in (each.times, each.group_size)),
                *(each.kind.value, axes_text(each.axes)),
            ),
            None,
        )
        for each in compiled.collectives
    ]
    header = ("Time", "Sent", "Operand", "Runs", "Group", "Collective", "Over")
    return Table(f"Collectives from {compiled.compiler}", header, rows)


def notices(costs: Assessment, baseline: Assessment | None) -> list[str]:
    found = []
    if loops := costs.unbounded_loops + (baseline.unbounded_loops if baseline else ()):
        found.append(
            f"Assumed {counted(costs.assumed_trips, 'trip')} for {counted(len(loops), 'loop')} whose bound is known"
            f" only at run time ({_lines(loops)}). Set the number with --trips."
        )
    if loops := costs.capped_loops + (baseline.capped_loops if baseline else ()):
        found.append(
            f"Assumed every allowed trip for {counted(len(loops), 'loop')} that may stop early ({_lines(loops)})."
        )
    if (costs.compiled or costs).peak_memory_bytes > costs.hardware.memory:
        which = "compiled" if costs.compiled else "estimated"
        found.append(f"The {which} peak does not fit in the {format_bytes(costs.hardware.memory)} of one device.")
    return found


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def origin_text(origin: OpOrigin) -> str:
    return f"{origin.op}, {_line(origin)}" if origin.source else origin.op


def _line(origin: OpOrigin) -> str:
    """Such as `model.py:17, 25, layers.py:8 and 2 more lines`."""
    places = [place for place in (origin.source, *origin.other_sources) if place]

    def named(place: Place, previous: Place | None) -> str:
        if previous and previous.file == place.file:
            return str(place.line)
        return f"{place.file}:{place.line}" if place.line else place.file

    text = ", ".join(map(named, places[:_MOST_LINES], [None, *places]))
    return f"{text} and {counted(len(places) - _MOST_LINES, 'more line')}" if places[_MOST_LINES:] else text


def _lines(origins: Sequence[OpOrigin]) -> str:
    named = ", ".join(_line(origin) or "an unknown place" for origin in origins[:3])
    return f"{named}, ..." if origins[3:] else named


def finding_place(finding: Finding) -> str:
    others = f" ({finding.count_in_program:,} alike)" if finding.count_in_program > 1 else ""
    return origin_text(finding.origin) + others


def finding_price(finding: Finding, costs: Assessment) -> str:
    parts = []
    if exposed := finding.exposed_seconds:
        parts.append(f"{format_seconds(exposed)}, {exposed / costs.step_seconds:.0%} of the step")
    if hidden := _hidden(finding.seconds, finding.exposed_seconds):
        parts.append(hidden)
    if finding.sent_bytes:
        parts.append(f"{format_bytes(finding.sent_bytes)} sent")
    if finding.wasted_memory_bytes:
        parts.append(f"{format_bytes(finding.wasted_memory_bytes)} of memory")
    return "; ".join(parts)


def _hidden(seconds: float, exposed: float) -> str:
    is_any = seconds - exposed > _LEAST_CHANGE * seconds
    return f"{format_seconds(seconds - exposed)} hidden behind compute" if is_any else ""


def stretch_text(stretch: Stretch) -> str:
    what = f"{stretch.collective} for " if stretch.collective else ""
    others = f", and {stretch.members - 1:,} shorter" if stretch.members > 1 else ""
    exposed = f", {format_seconds(stretch.exposed_seconds)} of it exposed" if stretch.collective else ""
    return f"{format_seconds(stretch.seconds)}{exposed}: {what}{origin_text(stretch.origin)}{others}"


def remedy_text(remedy: Remedy) -> str:
    """Leads up to its constraint."""
    effects = [
        f"{'saves' if saved > 0 else 'adds'} {written(abs(saved))} {what}"
        for saved, written, what in (
            (remedy.saved_seconds, format_seconds, "a step"),
            (remedy.saved_memory_bytes, format_bytes, "at the memory peak"),
        )
        if saved
    ]
    where = f"the {remedy.type} result of {origin_text(remedy.origin)}"
    return f"Constrain {where}. As modelled, that {' and '.join(effects)}:"


def explain_command(finding: Finding, costs: Assessment) -> str:
    if costs.name is None:
        return f"shardfold.explain(module, {finding.tensor.value!r})"
    guard = ["--"] if costs.name.startswith("-") and costs.name != "-" else []
    return shlex.join(["shardfold", "explain", *guard, costs.name, finding.tensor.value])


def tables(costs: Assessment, baseline: Assessment | None) -> list[Table]:
    """Those that have rows."""
    header = ("Exposed", "Time", "Sent", "Runs", "Collective", "Over", "Cause", "Tensor", "Layout", "Op", "Source")
    differing = [_collective_row(*change, signed=True) for change in changes(costs, baseline)] if baseline else []
    collectives = [
        _collective_row(group, group.times, group.sent_bytes, group.seconds, group.exposed_seconds)
        for group in costs.collectives
    ]
    tensors = [
        Row(
            (
                *(Figure(format_bytes(amount), amount) for amount in (group.held_bytes, group.tensor.local_bytes)),
                *(Figure(f"{count:,}", count) for count in (group.count_in_program, group.tensor.copies)),
                *(group.tensor.type, layout_text(group.tensor.layout) + _manual(group.tensor), group.tensor.label),
                *(group.origin.op, _line(group.origin)),
            ),
            group.tensor,
        )
        for group in costs.tensors_at_peak
    ]
    found = [
        Table(
            f"Collectives that differ from {(baseline and baseline.name) or 'the other module'}",
            header,
            differing,
            is_of_changes=True,
        ),
        Table("Collectives", header, collectives),
        Table(
            "Tensors at the memory peak",
            ("Held", "Each", "Count", "Copies", "Tensor", "Layout", "Value", "Op", "Source"),
            tensors,
        ),
    ]
    return [table for table in found if table.rows]


def _manual(tensor: ShardedValue) -> str:
    """Without it, such a layout would read as replicated."""
    return " in a shard_map" if tensor.manual_axes else ""


def _collective_row(
    group: CollectiveGroup, times: int, sent_bytes: int, seconds: float, exposed: float, signed: bool = False
) -> Row:
    plus = "+" if signed else ""
    figures = [(format_seconds(each), each) for each in (exposed, seconds)]
    figures += [(format_bytes(sent_bytes), sent_bytes), (f"{times:,}", times)]
    move = " -> ".join(map(layout_text, dict.fromkeys((group.tensor.layout, group.target)))) + _manual(group.tensor)
    words = (group.kind.value, axes_text(group.axes), group.cause.value, group.tensor.type, move, group.origin.op)
    return Row(
        (*(Figure(plus * (amount > 0) + text, amount) for text, amount in figures), *words, _line(group.origin)),
        group.tensor,
    )
