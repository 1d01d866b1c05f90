"""Puts each island of a trace into a manual computation, in a graph that XLA will otherwise partition."""

from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.factors import Shape
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.nodes import NEW, Graph, ManualComputation, Op, Value
from shardfold.passes.partitioning.collectives import local_shape
from shardfold.passes.partitioning.emitting.instructions import Cursor
from shardfold.passes.partitioning.emitting.tasks import TaskWriter
from shardfold.passes.partitioning.local.builder import Builder
from shardfold.passes.partitioning.trace import Control, Island, LocalType, Piece, Task, Trace
from shardfold.passes.shardy.exporting.cleanup import erase_dead_ops


def emit_islands(graph: Graph, trace: Trace) -> None:
    """The trace must be of the graph as it stands, with the plan applied."""
    if not trace.islands:
        return
    written = [(island.op, *_write(graph, island, trace)) for island in trace.islands]
    with Edits() as edits:
        for op, new_ops, results in written:
            for each in new_ops:
                edits.insert_before(op, each)
            if op.name == ops.RETURN:
                for each in op.block.ops[:-1]:
                    edits.erase(each)
                for index, new in enumerate(results):
                    edits.rewire(op, index, new)
                continue
            for old, new in zip(op.results, results):
                replace_uses(old, new)
            edits.erase(op)
    erase_dead_ops(graph)  # those that islands look through, or make again


def _write(graph: Graph, island: Island, trace: Trace) -> tuple[list[Op], list[Value]]:
    op, writer, outside = island.op, TaskWriter(graph), Cursor(island.op.block)
    inputs, mesh = _taken_from_outside(island.tasks, island.results), trace.mesh
    # At the end of their routes, which XLA would not find again by itself.
    values = [trace.resharded.get(piece, piece.value) for piece in inputs]
    # A manual computation takes only shapes that divide. XLA pads and trims a split dimension without sending anything.
    operands = [_resized(writer, outside, value, _padded(p.type), p.type, op) for value, p in zip(values, inputs)]
    types = tuple(
        writer.type(_padded(p.type), p.type.tensor.element) if any(p.type.layout) else p.type.type
        for p in island.results
    )
    manual = ManualComputation(
        Signature(ops.MANUAL_COMPUTATION, types, has_regions=True), operands, op.block, op.handle, NEW
    )
    manual.manual_axes = tuple(axis.name for axis in mesh.axes)
    manual.in_shardings = [Sharding.of_layout(mesh, piece.type.layout) for piece in inputs]
    manual.results = tuple(
        Value(type, manual, index, Sharding.of_layout(mesh, piece.type.layout))
        for index, (type, piece) in enumerate(zip(types, island.results))
    )
    outside.ops.append(manual)
    inside = writer.region(manual, [writer.local(piece.type) for piece in inputs])
    writer.values.update(zip(inputs, inside.block.arguments))
    writer.write(inside, island.tasks)
    writer.close(inside, [writer.values[piece] for piece in island.results], op.handle, "sdy.return")
    results = [
        _resized(writer, outside, v, p.type.type.shape, p.type, op) for v, p in zip(manual.results, island.results)
    ]
    return outside.ops, results


def _taken_from_outside(tasks: Sequence[Task], results: Sequence[Piece]) -> list[Piece]:
    used, made, pending = dict.fromkeys(results), set[Piece](), list(reversed(tasks))
    while pending:
        task = pending.pop()
        used.update(dict.fromkeys(task.inputs))
        made.update(task.outputs)
        for body in task.bodies if isinstance(task, Control) else ():
            used.update(dict.fromkeys(body.returned))
            made.update(body.arguments)
            pending += reversed(body.tasks)
    return [piece for piece in used if piece not in made]


def _padded(type: LocalType) -> Shape:
    shards = local_shape(type.type.shape, type.layout)
    return tuple(size * total_size(axes) for size, axes in zip(shards, type.layout))


def _resized(writer: TaskWriter, at: Cursor, value: Value, shape: Shape, type: LocalType, op: Op) -> Value:
    if value.type.shape == shape:
        return value
    builder = Builder([(value.type.shape, value.type.element)], 0)
    (x,), known = builder.inputs, len(at.ops)
    for dim, size in enumerate(shape):
        x = builder.pad(x, dim, 0, size - x.shape[dim]) if size > x.shape[dim] else builder.slice(x, dim, 0, size)
    (resized,) = writer.fragment(at, builder.finish([x]), [value], type.mesh, op.handle)
    for result in (each.results[0] for each in at.ops[known:] if each.operands):
        result.sharding = Sharding.of_layout(type.mesh, type.layout)
    return resized
