"""`follow`: gives a program the shardings of a saved plan, with no search."""

import itertools
from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, Warn
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.hardware.files import hardware_from_table
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.naming import shortened, source_of
from shardfold.passes.graph.nodes import Function, Graph, Value
from shardfold.passes.graph.program import main_function
from shardfold.passes.partitioning.emitting.islands import emit_islands
from shardfold.passes.pipeline.verbs.propagate import propagate_graph_as_read
from shardfold.passes.planning.demands import drop_inner_annotations, satisfies
from shardfold.passes.planning.explicit_axes import mark_as_rewritten
from shardfold.passes.planning.meshes import declare_mesh, move_to_mesh
from shardfold.passes.planning.planner import lower_plan
from shardfold.passes.planning.saved.decisions import WHOLE_PROGRAM, apply_decisions
from shardfold.passes.planning.saved.listing import Line, listing_of
from shardfold.passes.planning.saved.records import Boundary, Decision, PlanRecord
from shardfold.passes.planning.setting import Setting
from shardfold.passes.shardy.exporting.cleanup import erase_dead_ops
from shardfold.passes.shardy.importing.calls import flatten_call_graph
from shardfold.passes.shardy.importing.constants import split_constants
from shardfold.passes.shardy.importing.meshes import lift_meshes
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook
from shardfold.passes.shardy.xla_view import inline_calls


class AnotherProgram(ShardfoldError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the plan is for another program: {cause}")


def follow_module(
    module: ir.Operation, plan: PlanRecord, warn: Warn, form: str = "sdy", *, keep_boundary: bool = False
) -> None:
    """The plan's shardings replace the module's. With `keep_boundary`, those of main have to agree with the plan."""
    with rewriting_to(module, form) as graph:
        if (main := main_function(graph)) is None:
            raise AnotherProgram("the module has no function")
        lines = listing_of(graph, main)
        _check_same_program(plan, main, lines)
        if keep_boundary:
            _check_boundary(plan, main)
        rules = ExtendedRuleBook(plan.rules)
        if plan.is_planned:
            inline_calls(graph)
            _drop_all_annotations(graph)
            mesh = set_boundary(graph, main, plan.mesh, plan.arguments, plan.results)
            flatten_call_graph(graph)
            decisions = {line.path: decision for line, (_, decision) in zip(lines, plan.ops) if any(decision)}
            decisions |= {WHOLE_PROGRAM: Decision(is_island=True)} if plan.is_one_island else {}
            if any(decision.constants for decision in decisions.values()):
                split_constants(graph)
            rest = apply_decisions(decisions, graph, main, mesh)
            erase_dead_ops(graph)
            rules.attach_user_rules(graph)
            if rest.islands:
                setting = Setting.of(hardware_from_table(plan.hardware), rules=plan.rules)
                emit_islands(graph, lower_plan(main, rest, setting))
            declare_mesh(graph, mesh)
        else:
            if plan.mesh.axes:
                set_boundary(graph, main, plan.mesh, plan.arguments, plan.results)
            propagate_graph_as_read(graph, rules, warn)
    mark_as_rewritten(module)


def set_boundary(
    graph: Graph, main: Function, mesh: Mesh, arguments: Sequence[Boundary], results: Sequence[Boundary]
) -> Mesh:
    """Moves the graph to the mesh, and returns that with its name in the module."""
    pairs = [*zip(main.body.arguments, arguments), *zip(main.results, results)]
    pairs = [(value, tensor) for value, tensor in pairs if value.type.rank]
    for value, _ in pairs:
        value.sharding = None
    graph.source_shardings = dict.fromkeys(value.sharding for value in graph.values() if value.sharding)
    lift_meshes(graph)
    mesh = move_to_mesh(graph, mesh)
    for value, tensor in pairs:
        value.sharding = Sharding.of_layout(mesh, tensor.layout)
        graph.source_shardings[value.sharding] = None
    return mesh


def _check_same_program(plan: PlanRecord, main: Function, lines: list[Line]) -> None:
    for kind, values, tensors in (
        ("argument", main.body.arguments, plan.arguments),
        ("result", main.results, plan.results),
    ):
        if len(values) != len(tensors):
            raise AnotherProgram(f"it has {len(tensors)} {kind}s, and this one has {len(values)}")
        for value, tensor in zip(values, tensors):
            if str(value.type) != tensor.type or len(tensor.layout) != value.type.rank:
                raise AnotherProgram(f"its {kind} {tensor.name} is {tensor.type}, and here it is {value.type}")
    for line, planned in itertools.zip_longest(lines, [text for text, _ in plan.ops]):
        if line is None:
            raise AnotherProgram(f"this one ends before `{planned}`")
        if line.text != planned:
            place = f", from {shortened(source)}" if (source := source_of(line.op)) else ""
            raise AnotherProgram(f"where it has `{planned or 'nothing more'}`, this one has `{line.text}`{place}")


def _check_boundary(plan: PlanRecord, main: Function) -> None:
    values: list[Value] = [*main.body.arguments, *main.results]
    for value, tensor in zip(values, (*plan.arguments, *plan.results)):
        if value.sharding is None or not value.type.rank:
            continue
        given = value.sharding.without(lambda axis: axis.size == 1)
        if not satisfies(tensor.layout, given) or not (given.is_empty or given.mesh.axes == plan.mesh.axes):
            planned = Sharding.of_layout(plan.mesh, tensor.layout)
            raise ShardfoldError(
                f"{tensor.name} is sharded as {given} on {given.mesh}, and the plan has {planned} on {plan.mesh};"
                " place the arguments with plan.place(...)"
            )


def _drop_all_annotations(graph: Graph) -> None:
    """Also those within manual computations, which the plan holds as moves."""
    drop_inner_annotations(graph)
    with Edits() as edits:
        for op in graph.landmarks(ops.CONSTRAINT, ops.RESHARD, ops.BARRIER, ops.GROUP):
            for result in op.results:
                replace_uses(result, op.operands[0])
            edits.erase(op)
