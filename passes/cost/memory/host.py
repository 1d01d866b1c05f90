"""Finds the pieces that lie in the host's memory."""

from collections import defaultdict

from shardfold.dialect import ops
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import Function
from shardfold.passes.partitioning.strategies.indexing import UPDATE_SLICE
from shardfold.passes.partitioning.trace import Compute, Control, Piece, Task, Trace

_HOST_KINDS = ("pinned_host", "unpinned_host")
_LEAVING_IN_PLACE = frozenset(
    {ops.RESHAPE, ops.TRANSPOSE, ops.BROADCAST, ops.SLICE, "stablehlo.dynamic_slice", UPDATE_SLICE}
)


def host_positions(function: Function, key: str) -> list[int]:
    """Of the arguments (`arg_attrs`) or results (`res_attrs`) that are declared to be on the host."""
    entries = enumerate(function.handle.attributes.get(key, ()))
    return [at for at, each in entries if "mhlo.memory_kind" in each and each["mhlo.memory_kind"].value in _HOST_KINDS]


def host_pieces(trace: Trace, moves: list[Task]) -> set[Piece]:
    """What is sent there stays there through loops, slices and updates, until it is fetched or computed on."""
    pending = [trace.body.arguments[at] for at in host_positions(trace.function, "arg_attrs")]
    pending += [task.outputs[0] for task in moves if _sends_to_host(task.op.signature)]
    onward, found = _flows(trace) if pending else {}, set(pending)
    while pending:
        for piece in onward.get(pending.pop(), ()):
            if piece not in found:
                found.add(piece)
                pending.append(piece)
    return found


def _sends_to_host(signature: Signature) -> bool:
    attributes = signature.attributes.get("mhlo.frontend_attributes", ())
    is_named = "_xla_buffer_placement" in attributes
    return signature.label == "@MoveToHost" or (is_named and attributes["_xla_buffer_placement"].value in _HOST_KINDS)


def _flows(trace: Trace) -> dict[Piece, list[Piece]]:
    """For each piece, those that lie where it does."""
    edges: list[tuple[Piece, Piece]] = []
    for task, _ in trace.body.walk():
        if isinstance(task, Compute):
            if task.op.name in _LEAVING_IN_PLACE:
                edges += [(piece, task.outputs[0]) for piece in task.inputs if piece.value.type.rank]
            if task.op.name == UPDATE_SLICE:
                edges.append((task.outputs[0], task.inputs[0]))
        elif isinstance(task, Control) and task.op.name == ops.WHILE:
            body = task.bodies[1]
            for before, argument, returned, after in zip(task.inputs, body.arguments, body.returned, task.outputs):
                edges += [(before, argument), (returned, argument), (argument, after)]
        elif isinstance(task, Control) and task.bodies:
            for body in task.bodies:
                edges += [*zip(task.inputs, body.arguments), *zip(body.returned, task.outputs)]
        else:
            edges += zip(task.inputs, task.outputs)
    onward = defaultdict(list)
    for source, target in edges:
        onward[source].append(target)
    return onward
