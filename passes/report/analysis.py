"""Prices a module, and copies what a reader needs out of the graph."""

import math

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.estimate import estimate
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.memory import Buffer, Purpose
from shardfold.passes.cost.timing.transfers import Transfer
from shardfold.passes.forms.reading import normalize
from shardfold.passes.graph.composites import open_composites
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.nodes import Graph, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.graph.trips import is_capped
from shardfold.passes.report.findings import find_all
from shardfold.passes.report.program_view import ProgramView, grouped
from shardfold.passes.report.records import (
    Assessment,
    CollectiveGroup,
    MemorySample,
    OpOrigin,
    ShardedValue,
    Stretch,
    TensorGroup,
    axes_text,
)
from shardfold.passes.report.remedies import with_remedies
from shardfold.passes.shardy.exporting.reshards import layout_of
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.xla_view import inline_calls, propagate_as_xla

_MOST_MEMORY_SAMPLES = 600
_MOST_STRETCHES = 600  # of each stream


def analyze(
    module: ir.Operation, rules: RuleBook, hardware: Hardware, trips: int, name: str | None = None
) -> Assessment:
    """Converts a front end's annotations in place. `name` is that of the file that the module was read from."""
    normalize(module)
    with reading(module) as graph:
        open_composites(graph)
        annotated = _argument_layouts(graph)
        inline_calls(graph)
        program = graph.walk()
        import_graph(graph)
        propagate_as_xla(graph, rules, hardware.back_end)
        total = estimate(graph, rules, hardware, assumed_trips=trips)
        hardware.check(total.mesh)
        view = ProgramView(graph, rules, total, trips, name)
        at_peak = _tensors_at_peak(view)
        costs = Assessment(
            name=name,
            hardware=hardware,
            mesh=total.mesh,
            sent_bytes=int(total.sent_bytes),
            flops=round(total.flops),
            peak_memory_bytes=total.memory.peak_bytes,
            host_memory_bytes=total.memory.host_bytes,
            compute_seconds=total.compute_seconds,
            communication_seconds=total.communication_seconds,
            exposed_seconds=total.exposed_seconds,
            findings=tuple(with_remedies(view, program, find_all(view, at_peak, annotated))),
            collectives=tuple(_collectives(view)),
            tensors_at_peak=tuple(group for group, _ in at_peak),
            memory=tuple(_memory_samples(view)),
            timeline=tuple(_timeline(view)),
            assumed_trips=trips,
            unbounded_loops=tuple(dict.fromkeys(map(view.origin, total.unbounded_loops))),
            capped_loops=tuple(dict.fromkeys(map(view.origin, filter(is_capped, graph.landmarks(ops.WHILE))))),
        )
        graph.arena.release()
    return costs


def _argument_layouts(graph: Graph) -> dict[Value, Layout]:
    return {value: layout_of(value) for function in graph.entry_functions() for value in function.body.arguments}


def _collectives(view: ProgramView) -> list[CollectiveGroup]:
    def likeness(t: Transfer) -> tuple[object, ...]:
        return t.collective, t.cause, t.value.type, t.source, t.target, view.likeness(t.op)

    groups = []
    for alike in grouped(view.total.transfers, likeness):
        first = alike[0]
        groups.append(
            CollectiveGroup(
                first.collective.kind,
                first.collective.axes,
                first.cause,
                view.origin_of_all(transfer.op for transfer in alike),
                view.sharded(first.value, first.source),
                first.target,
                len(alike),
                sum(transfer.times for transfer in alike),
                round(math.fsum(transfer.sent_bytes for transfer in alike)),
                math.fsum(transfer.seconds for transfer in alike),
                math.fsum(transfer.exposed_seconds for transfer in alike),
            )
        )
    return sorted(groups, key=lambda group: (-group.exposed_seconds, -group.seconds, -group.sent_bytes))


def _tensors_at_peak(view: ProgramView) -> list[tuple[TensorGroup, list[Value]]]:
    def likeness(buffer: Buffer) -> tuple[object, ...]:
        value = buffer.value
        return value.type, buffer.layout, buffer.local_bytes, buffer.purpose, value.op and view.likeness(value)

    groups = []
    for alike in grouped((buffer for buffer in view.total.memory.live_at_peak() if buffer.local_bytes), likeness):
        first = alike[0]
        tensor = view.sharded(first.value, first.layout)._replace(local_bytes=math.ceil(first.local_bytes))
        values = [buffer.value for buffer in alike]
        origin = view.origin_of_all(values)
        if first.purpose is Purpose.SCRATCH:
            origin, tensor = origin._replace(op=f"scratch for {origin.op}"), tensor._replace(copies=1)
        elif first.purpose is Purpose.SLACK:
            origin = OpOrigin(first.purpose.value, None)
            tensor = ShardedValue("", None, "", (), (), tensor.mesh, (), tensor.local_bytes, 1)
        groups.append((TensorGroup(origin, tensor, len(alike)), values))
    return sorted(groups, key=lambda entry: -entry[0].held_bytes)


def _timeline(view: ProgramView) -> list[Stretch]:
    least, stretches = view.total.step_seconds / _MOST_STRETCHES or 1, []
    for spans in grouped(view.total.timeline(), lambda span: (span.transfer is None, span.start // least)):
        longest = max(spans, key=lambda span: span.seconds)
        sent = longest.transfer.collective if longest.transfer else None
        stretches.append(
            Stretch(
                spans[0].start,
                math.fsum(span.seconds for span in spans),
                math.fsum(span.exposed_seconds for span in spans),
                f"{sent.kind} over {axes_text(sent.axes)}" if sent else None,
                view.origin(longest.op),
                len(spans),
            )
        )
    return stretches


def _memory_samples(view: ProgramView) -> list[MemorySample]:
    """Keeps the highest point of each stretch, so that no spike is lost."""
    held, steps = view.total.memory.held_bytes, view.total.memory.steps
    stride = len(steps) // _MOST_MEMORY_SAMPLES + 1
    highest = [held.index(max(held[start : start + stride]), start) for start in range(0, len(steps), stride)]
    return [MemorySample(step, round(held[step]), view.origin(steps[step])) for step in highest]
