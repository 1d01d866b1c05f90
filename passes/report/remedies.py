"""Tries the constraints proposed for each finding, and keeps one only if the model then finds a large gain."""

from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.cost.estimate import estimate
from shardfold.passes.graph.composites import open_composites
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.naming import is_in_backward_pass, original_of
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.report.program_view import ProgramView
from shardfold.passes.report.proposals import Lead
from shardfold.passes.report.records import Finding, Remedy
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.xla_view import inline_calls, propagate_as_xla

_WORK = 12_000  # ops to be propagated in all, as each trial takes the whole program
_MOST_TRIALS, _MOST_FOR_A_FINDING = 8, 2
_ALWAYS_TRIED_SHARE = 0.05  # of the step: such a finding is worth one trial, however large the program
_LEAST_SHARE = 1 / 3  # of the finding's cost, that a remedy must save
_TOLERATED_SLOWDOWN = 0.01  # of the step, for a remedy that saves memory


def with_remedies(view: ProgramView, program: Sequence[Op], leads: Sequence[Lead]) -> list[Finding]:
    """`program` has the graph's ops as they were after inlining: a position there holds for any graph of the module."""
    is_dear = any(lead.finding.exposed_seconds >= _ALWAYS_TRIED_SHARE * view.total.step_seconds for lead in leads)
    trials_left = max(int(is_dear), min(_MOST_TRIALS, _WORK // (len(program) or 1)))
    positions = {op: position for position, op in enumerate(program)}
    findings = []
    for finding, values, layouts in leads:
        # JAX has no name for a part of an axis.
        layouts = [layout for layout in layouts if all(axis.is_whole for axes in layout for axis in axes)]
        if trials_left and layouts and (reached := _reached(view, positions, values)):
            for layout in layouts[: min(trials_left, _MOST_FOR_A_FINDING)]:
                trials_left -= 1
                remedy = _try(view, positions, reached, layout)
                if _settles(view, finding, remedy):
                    finding = finding._replace(remedy=remedy)
                    break
        findings.append(finding)
    return findings


def _reached(view: ProgramView, positions: dict[Op, int], values: Sequence[Value]) -> dict[Op, int]:
    """The ops, with their results' numbers, that a constraint pasted where those values are made would follow.

    Those are all that come from the same code. The user has no code for the backward pass, and needs no second
    constraint after one of their own.
    """
    wanted = {
        (view.origin(op), value.index, value.type)
        for value in map(original_of, values)
        if (op := value.op) and op in positions and op.name not in ops.MARKERS and not view.manual_axes(op.block)
    }
    names = {origin.op for origin, _, _ in wanted}
    return {
        op: value.index
        for op in positions
        if op.signature.label in names and not is_in_backward_pass(op)
        for value in op.results
        if (origin := view.origin(op)).source and (origin, value.index, value.type) in wanted
    }


def _try(view: ProgramView, positions: dict[Op, int], reached: dict[Op, int], layout: Layout) -> Remedy:
    before = view.total
    with reading(view.graph.module) as graph:
        open_composites(graph)
        inline_calls(graph)
        program = graph.walk()
        with Edits() as edits:
            for op, index in reached.items():
                value = program[positions[op]].results[index]
                edits.interpose(ops.CONSTRAINT, value, Sharding.of_layout(before.mesh, layout))
        import_graph(graph)
        propagate_as_xla(graph, view.rules, view.total.hardware.back_end)
        after = estimate(graph, view.rules, before.hardware, assumed_trips=view.assumed_trips)
        saved = before.step_seconds - after.step_seconds, before.memory.peak_bytes - after.memory.peak_bytes
        graph.arena.release()
    return Remedy(view.origin_of_all(list(reached)), str(value.type), layout, *saved)


def _settles(view: ProgramView, finding: Finding, remedy: Remedy) -> bool:
    total = view.total
    if finding.seconds:
        room = max(0, total.hardware.memory - total.memory.peak_bytes)
        return remedy.saved_seconds >= _LEAST_SHARE * finding.exposed_seconds > 0 and -remedy.saved_memory_bytes <= room
    is_leaner = remedy.saved_memory_bytes >= _LEAST_SHARE * finding.wasted_memory_bytes > 0
    return is_leaner and -remedy.saved_seconds <= _TOLERATED_SLOWDOWN * total.step_seconds
