"""Finds the arguments that a program uses as indices."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from shardfold.dialect import ops
from shardfold.dialect.bindings import stablehlo
from shardfold.passes.graph.nodes import Call, Function, Graph, Op, Value


def index_bounds(graph: Graph, main: Function) -> dict[int, int]:
    """By position, the size of the largest dimension that an index computed from that argument points into."""
    calls = defaultdict(list)
    for function in graph.functions:
        for call in function.calls():
            calls[call.callee].append(call)
    bounds: dict[Value, int] = {}
    pending = sorted((pair for op in graph.walk() for pair in _indices_of(op)), key=lambda pair: pair[1])
    while pending:
        value, bound = pending.pop()
        if value not in bounds and value.type.element.startswith(("i", "ui")) and value.type.element != "i1":
            bounds[value] = bound
            pending += [(source, bound) for source in _sources(value, calls)]
    return {value.index: bounds[value] for value in main.body.arguments if bounds.get(value)}


def _indices_of(op: Op) -> Iterator[tuple[Value, int]]:
    shape, attributes = op.operands[0].type.shape if op.operands else (), op.signature.attributes
    if op.name in ("stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice"):
        yield from zip(reversed(op.operands), reversed(shape))
    elif op.name == "stablehlo.gather":
        dims = stablehlo.GatherDimensionNumbers(attributes["dimension_numbers"]).start_index_map
        yield from ((op.operands[1], shape[dim]) for dim in dims)
    elif op.name == ops.SCATTER:
        dims = stablehlo.ScatterDimensionNumbers(attributes["scatter_dimension_numbers"]).scattered_dims_to_operand_dims
        yield from ((op.operands[len(op.results)], shape[dim]) for dim in dims)


def _sources(value: Value, calls: Mapping[Function, Sequence[Call]]) -> Sequence[Value]:
    op, index = value.op or value.block.owner, value.index
    if isinstance(op, Function):
        return [call.operands[index] for call in calls.get(op, ())]
    if op.name == ops.WHILE:
        return [op.operands[index], op.regions[1].returned[index]]
    if op.name in ops.BRANCHES | ops.COMPUTATIONS:
        return [region.returned[index] for region in op.regions] if value.op else [op.operands[index]]
    if isinstance(op, Call) and op.callee.has_body:
        return [op.callee.body.returned[index]]
    return [op.operands[index]] if op.name == ops.OPTIMIZATION_BARRIER else op.operands
