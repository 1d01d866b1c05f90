"""The `partition` verb."""

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, Warn
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.forms.local import SPLIT, declare_local, drop_meshes, split_attributes, wrap_local
from shardfold.passes.graph.lifetime import modules_in
from shardfold.passes.graph.nodes import NEW, Call, Function, Graph, Value
from shardfold.passes.graph.program import main_mesh
from shardfold.passes.partitioning.emitting.tasks import TaskWriter
from shardfold.passes.partitioning.gathers import warn_of_gathered_ops
from shardfold.passes.partitioning.lowering import lower
from shardfold.passes.partitioning.lowering.walker import evenly_split
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook
from shardfold.passes.shardy.xla_view import import_inlined, propagate_as_xla

PARTITIONED_FORMS = ("local", "xla")


def partition_module(
    module: ir.Operation, rules: ExtendedRuleBook, hardware: Hardware, warn: Warn, form: str = "local"
) -> None:
    if form not in PARTITIONED_FORMS:
        raise ShardfoldError(f"a partitioned program has no form {form!r}; give {' or '.join(PARTITIONED_FORMS)}")
    for program in modules_in(module):
        replicas = program.attributes.get("mhlo.num_replicas")
        if replicas is not None and ir.IntegerAttr(replicas).value > 1:
            raise ShardfoldError("the module has several replicas; make them an axis of its mesh", program.location)
        with rewriting_to(program, "sdy") as graph:
            import_inlined(graph)
            propagate_as_xla(graph, rules)
            hardware.check(mesh := main_mesh(graph))
            functions = _partition_graph(graph, mesh, rules, hardware, warn, keep_boundary=form == "xla")
        with program.context, program.location:
            if form == "local":
                drop_meshes(program)
            if mesh.axes:
                declare_local(program, mesh)
                for function in functions:
                    function.handle.attributes[SPLIT] = ir.UnitAttr.get()
                if form == "xla":
                    wrap_local(program)


def _partition_graph(
    graph: Graph, mesh: Mesh, rules: ExtendedRuleBook, hardware: Hardware, warn: Warn, *, keep_boundary: bool
) -> list[Function]:
    """Returns the functions that are programs of their own."""
    calls = [call for function in graph.functions for call in function.calls()]
    called, entries = {call.callee for call in calls}, graph.entry_functions()
    programs = [f for f in graph.functions if f.has_body and f not in called and (f.is_public or f in entries)]
    boundary = _boundary([value for f in programs for value in (*f.body.arguments, *f.results)], mesh)
    # All is lowered before anything is written, as an error has to leave the module as it was.
    traces = [lower(function, Plan(mesh, boundary), rules, hardware, None) for function in programs]
    for trace in traces:
        warn_of_gathered_ops(trace, warn)
    for call in calls:
        _open_for_good(call)
    declared = {value: value.sharding for value in boundary}
    writer = TaskWriter(graph)
    for function, trace in zip(programs, traces):
        writer.rewrite_block(function.body, trace.body)
        for result, returned in zip(function.results, function.body.returned):
            result.type, result.sharding = returned.type, None
    splits = {sharding: split_attributes(sharding) for sharding in set(boundary.values())}
    for value, sharding in boundary.items() if mesh.axes else ():
        graph.extra_attributes.setdefault(value, {}).update(splits[sharding])
        value.sharding = declared[value] if keep_boundary else None
    return programs


def _boundary(values: list[Value], mesh: Mesh) -> dict[Value, Sharding]:
    """Thousands of parameters are of a few dozen kinds."""
    kinds = {(value.type, value.sharding): value for value in values}
    shardings = {kind: _at_boundary(value, mesh) for kind, value in kinds.items()}
    return {value: shardings[value.type, value.sharding] for value in values}


def _at_boundary(value: Value, mesh: Mesh) -> Sharding:
    """What lies on another mesh, or on one device, comes and goes whole."""
    if value.sharding and value.sharding.mesh.contents == mesh.contents:
        return evenly_split(value.sharding.closed(), value)
    return Sharding.empty(mesh, value.type.rank, closed=True)


def _open_for_good(call: Call) -> None:
    """A back end would replace a composite by name, and so lose the collectives in its decomposition."""
    if "callee" not in call.signature.attributes:
        callee = {"callee": ir.FlatSymbolRefAttr.get(call.callee.name)}
        call.signature, call.state = Signature(ops.CALL, call.signature.result_types, callee), NEW
