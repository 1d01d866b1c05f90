"""What the user's annotations require of a plan."""

from shardfold.dialect import ops
from shardfold.dialect.axes import is_prefix
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.nodes import Graph, ManualComputation, Value
from shardfold.passes.partitioning.lowering.walker import evenly_split
from shardfold.passes.planning.manual import frozen_ops, has_own_partitioner, manual_computations, open_free_axes

Demands = dict[Value, Sharding]
_HOLDERS = ops.EDGE_OWNERS | {ops.RESHARD, ops.CALL}  # ops that only hand a value on, in a layout of its own


def satisfies(layout: Layout, demand: Sharding) -> bool:
    if any(axis.overlaps(barred) for barred in demand.replicated for axes in layout for axis in axes):
        return False
    return all(axes == dim.axes if dim.closed else is_prefix(dim.axes, axes) for axes, dim in zip(layout, demand.dims))


def annotated_arguments(graph: Graph) -> set[tuple[str, int]]:
    """To be noted before the import steps, which copy constraints onto arguments."""
    return {(f.origin, value.index) for f in graph.functions for value in f.body.arguments if value.sharding}


def collect_demands(graph: Graph, arguments: set[tuple[str, int]]) -> Demands:
    """The annotations of an imported graph, told apart from what the import steps inferred."""
    values: list[Value] = []
    for function in graph.functions:
        values += [value for value in function.body.arguments if (function.origin, value.index) in arguments]
        values += function.results
    for op in graph.walk():
        signature = op.signature
        if signature.sharding_key in signature.attributes or signature.name == ops.CONSTRAINT:
            values += op.results
    values += [value for op in manual_computations(graph) for value in op.regions[0].arguments]
    demands = {v: v.sharding for v in values if v.sharding and v.type.rank and not v.sharding.is_uninformative}
    for function in graph.entry_functions():
        for result, returned in zip(function.results, function.body.returned):
            # To constrain what is returned is to constrain the result, as JAX does for a random key. A result cannot
            # be padded, though.
            if returned.op and returned.op.name == ops.CONSTRAINT and returned in demands:
                demands.setdefault(result, evenly_split(demands[returned], result))
    return demands


def drop_inner_annotations(graph: Graph) -> None:
    """Leaves only the shardings of the entry functions' inputs and outputs, and the manual axes."""
    frozen = frozen_ops(graph)
    for manual in manual_computations(graph):
        open_free_axes(manual)
    entries = graph.entry_functions()
    for function in graph.functions:
        for value in (*function.body.arguments, *function.results) if function not in entries else ():
            value.sharding = None
    with Edits() as edits:
        for op in graph.walk():
            shardings = [result.sharding for result in op.results if result.sharding]
            if isinstance(op, ManualComputation) or (op.name != ops.GROUP and not shardings) or op in frozen:
                continue
            if op.name in (ops.CONSTRAINT, ops.RESHARD, ops.GROUP):
                for result in op.results:
                    replace_uses(result, op.operands[0])
                edits.erase(op)
            elif op.name not in ops.SDY_COLLECTIVES and not shardings[0].mesh.is_single_device:
                for result in op.results:
                    result.sharding = None


def keep_only_demanded_reshards(graph: Graph, demands: Demands) -> None:
    """Removes the reshards that export or an earlier plan added."""
    frozen = frozen_ops(graph)
    with Edits() as edits:
        for op in graph.landmarks(ops.RESHARD):
            if op.results[0] not in demands and op not in frozen:
                replace_uses(op.results[0], op.operands[0])
                edits.erase(op)


def move_demands_onto_reshards(graph: Graph, demands: Demands) -> None:
    """An op may then compute in any layout, so long as its annotated result gets there before any use."""
    frozen = frozen_ops(graph)
    with Edits() as edits:
        for value in list(demands):
            op = value.op
            if op and value.uses and not (op.name in _HOLDERS or op in frozen or has_own_partitioner(op)):
                demands[edits.interpose(ops.RESHARD, value, value.sharding)] = demands.pop(value)
