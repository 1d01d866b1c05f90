"""Lets shardings cross a composite as they do in XLA: as a call of its decomposition."""

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import Call, Graph, Op

_COMPOSITE = "stablehlo.composite"
_DECOMPOSITION = "decomposition"


def open_composites(graph: Graph) -> None:
    """Makes each composite a call, in a graph that has just been read. `close_composites` undoes it."""
    functions = {function.name: function for function in graph.functions}
    signatures: dict[Signature, Signature] = {}
    calls: dict[Op, Op] = {}
    for op in graph.landmarks(_COMPOSITE):
        callee = functions[op.signature.get(_DECOMPOSITION)]
        if op.regions or not callee.has_body:
            continue
        if op.signature not in signatures:
            signatures[op.signature] = Signature(ops.CALL, op.signature.result_types, op.signature.attributes)
        call = calls[op] = Call(signatures[op.signature], [], op.block, op.handle, op.state)
        call.callee, call.operands, call.results = callee, op.operands, op.results
        for result in op.results:
            result.op = call
    for value in {operand for op in calls for operand in op.operands}:
        value.uses = [(calls.get(user, user), index) for user, index in value.uses]
    for block in {op.block for op in calls}:
        block.ops, block.landmarks = [calls.get(op, op) for op in block.ops], None
    for function in {op.block.function for op in calls}:
        function.source_ops = [calls.get(op, op) for op in function.source_ops]


def close_composites(graph: Graph) -> None:
    """Back ends match composites by name, so they stay in the output, each naming its own sharded decomposition."""
    for call in graph.landmarks(ops.CALL):
        attributes = call.signature.attributes
        if isinstance(call, Call) and "callee" not in attributes:
            call.signature = Signature(_COMPOSITE, call.signature.result_types, attributes)
            graph.annotate(call, "callee", None)
            graph.annotate(call, _DECOMPOSITION, ir.FlatSymbolRefAttr.get(call.callee.name))
