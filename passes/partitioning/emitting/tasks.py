"""Writes the tasks of a trace as ops on local shapes.

An op of the graph is kept where it can be, with new operands and types, as that is far quicker than making another.
"""

import functools
from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, SHARDING_RULE
from shardfold.dialect.bindings import ir
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.editing import Edits, copy_block, replace_uses
from shardfold.passes.graph.nodes import ERASED, IN_PLACE, NEW, REWIRED, Argument, Block, Call, Graph, Op, Value, new_op
from shardfold.passes.partitioning.collectives import local_shape
from shardfold.passes.partitioning.emitting.instructions import PARTITION_ID, Cursor, InstructionWriter, replica_groups
from shardfold.passes.partitioning.local.builder import Builder
from shardfold.passes.partitioning.local.combiners import ADD
from shardfold.passes.partitioning.local.fragments import OWN_OP, Instruction
from shardfold.passes.partitioning.local.moves import write_route
from shardfold.passes.partitioning.manual import named_axes
from shardfold.passes.partitioning.trace import Body, Compute, Control, LocalType, Piece, Reshard, Task


class TaskWriter(InstructionWriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.values: dict[Piece, Value] = {}
        self._kept: set[Op] = set()
        self._local_types: dict[LocalType, ValueType] = {}
        self._stale_attributes: dict[Signature, dict[str, ir.Attribute | None]] = {}

    def local(self, type: LocalType) -> ValueType:
        found = self._local_types.get(type)
        if found is None:
            shape = local_shape(type.tensor.shape, type.layout)
            is_whole = shape == type.tensor.shape
            found = self._local_types[type] = type.type if is_whole else self.type(shape, type.tensor.element)
        return found

    def retype(self, value: Value, type: ValueType) -> None:
        value.sharding = None
        if value.type is not type:
            value.type = type
            self.graph.retyped.append(value)

    def rewrite_block(self, block: Block, body: Body) -> None:
        self.graph.has_new_types = True
        for argument, piece in zip(block.arguments, body.arguments):
            self.retype(argument, self.local(piece.type))
            self.values[piece] = argument
        self.write(at := Cursor(block), body.tasks)
        self._place(at, body.terminator, [self.values[piece] for piece in body.returned], (), may_keep=True)
        for op in block.ops:
            if op not in self._kept:
                for inner in (op, *(each for region in op.regions for each in region.walk())):
                    inner.state = ERASED
        block.ops, block.landmarks = at.ops, None

    def write(self, at: Cursor, tasks: Sequence[Task]) -> None:
        values = self.values
        for task in tasks:
            inputs = [values[piece] for piece in task.inputs]
            outputs: Sequence[Value] = inputs
            if isinstance(task, Compute):
                outputs = (
                    self._compute(at, task, inputs) if task.device is None else self._on_one_device(at, task, inputs)
                )
            elif isinstance(task, Reshard):
                (source,), (target,) = task.inputs, task.outputs
                combiner = source.partial.combiner if source.partial else ADD
                left = None if source.partial else target.partial
                fragment = write_route(source.type.tensor, source.type.layout, task.route.moves, combiner, left)
                outputs = self.fragment(at, fragment, inputs, source.type.mesh, task.op.handle)
            elif isinstance(task, Control):
                outputs = self._control(at, task, inputs)
            for piece, value in zip(task.outputs, outputs):
                values[piece] = value

    def _compute(self, at: Cursor, task: Compute, inputs: list[Value]) -> Sequence[Value]:
        op, decision = task.op, task.decision
        fragment, count = decision.strategy.fragment, len(decision.inputs)
        assert fragment is not None
        first = fragment.instructions[0] if len(fragment.instructions) == 1 else None
        if first and first.name == OWN_OP and not first.attributes and len(inputs) == count:
            types = [self.local(type) for type in decision.outputs]
            placed = self._place(at, op, inputs, types, may_keep=not task.is_repeat)
            if (
                op.name in ops.STABLEHLO_COLLECTIVES
                and (axes := named_axes(op.signature, mesh := decision.mesh)) is not None
            ):
                self.graph.annotate(placed, "replica_groups", self.attribute(replica_groups(axes, mesh)))
            return placed.results
        captured = dict(zip((piece.value for piece in task.inputs[count:]), inputs[count:]))
        mesh = decision.mesh
        return self.fragment(
            at, fragment, inputs[:count], mesh, op.handle, functools.partial(self._own, at, task, captured)
        )

    def _own(
        self, at: Cursor, task: Compute, captured: dict[Value, Value], instruction: Instruction, operands: list[Value]
    ) -> Sequence[Value]:
        types = [
            self.type(local.shape, local.element) if local.element else piece.type.type
            for local, piece in zip(instruction.outputs, task.outputs)
        ]
        may_keep = not (task.is_repeat or captured or instruction.attributes)
        op = self._place(at, task.op, operands, types, may_keep=may_keep, captured=captured)
        for key, text in instruction.attributes.items():
            self.graph.annotate(op, key, self.attribute(text))
        return op.results

    def _place(
        self,
        at: Cursor,
        op: Op,
        operands: list[Value],
        types: Sequence[ValueType],
        *,
        may_keep: bool,
        captured: dict[Value, Value] | None = None,
    ) -> Op:
        """The op itself if it is in its own place for the first time, and otherwise a copy."""
        signature = op.signature
        if may_keep and op.block is at.block and op not in self._kept:
            self._kept.add(op)
            if op.operands != operands:
                op.state = REWIRED if op.state == IN_PLACE else op.state
                op.operands = operands
            for value, type in zip(op.results, types):
                self.retype(value, type)
        else:
            original, op = op, new_op(signature, operands, at.block, op.handle, NEW)
            op.results = tuple([Value(type, op, index) for index, type in enumerate(types)])
            op.regions = tuple([Block(op, region.handle) for region in original.regions])
            for region, copy in zip(original.regions, op.regions) if signature.name not in ops.EDGE_OWNERS else ():
                copy_block(region, copy, dict(captured or {}))
            if isinstance(original, Call) and isinstance(op, Call):
                op.callee = original.callee
        if op.regions and signature.name not in ops.EDGE_OWNERS:
            _drop_shardings(op)
        if signature.name == ops.SDY_CONSTANT:
            op.signature, op.state = Signature(ops.CONSTANT, signature.result_types, signature.attributes), NEW
        if signature not in self._stale_attributes:
            self._stale_attributes[signature] = dict.fromkeys(signature.attributes.keys() & {SHARDING, SHARDING_RULE})
        if stale := self._stale_attributes[signature]:
            self.graph.extra_attributes.setdefault(op, {}).update(stale)
        at.ops.append(op)
        return op

    def _control(self, at: Cursor, task: Control, inputs: list[Value]) -> Sequence[Value]:
        if task.op.name == ops.NAMED_COMPUTATION:
            (body,) = task.bodies
            self.values.update(zip(body.arguments, inputs))
            self.write(at, body.tasks)
            return [self.values[piece] for piece in body.returned]
        types = [self.local(piece.type) for piece in task.outputs]
        op = self._place(at, task.op, inputs, types, may_keep=True)
        if isinstance(op, Call):
            self.rewrite_block(op.callee.body, task.bodies[0])
            for result, type in zip(op.callee.results, types):
                result.type, result.sharding = type, None
        for block, body in zip(op.regions, task.bodies):
            if op is not task.op:
                block.arguments = [
                    Argument(piece.type.type, block, index) for index, piece in enumerate(body.arguments)
                ]
            self.rewrite_block(block, body)
        return op.results

    def _on_one_device(self, at: Cursor, task: Compute, inputs: list[Value]) -> Sequence[Value]:
        """The other devices skip it, and make zeros and tokens of their own."""
        handle, mesh = task.op.handle, task.decision.mesh
        builder = Builder([], 0)
        is_chosen = builder.compare(builder.op(PARTITION_ID, [], (), "ui32"), "EQ", task.device or 0)
        types = tuple(self.local(piece.type) for piece in task.outputs)
        choice = self.fragment(at, builder.finish([is_chosen]), [], mesh, handle)
        branch = self.op(at, self.signature("stablehlo.if", types, has_regions=True), choice, handle)
        chosen, others = self.region(branch), self.region(branch)
        self.close(chosen, self._compute(chosen, task, inputs), handle)
        blanks: list[Value] = []
        for type in types:
            if type.is_tensor:
                builder = Builder([], 0)
                zeros = builder.finish([builder.spread(builder.nothing(type.element), type.shape)])
                blanks += self.fragment(others, zeros, [], mesh, handle)
            else:
                blanks += self.op(others, self.signature("stablehlo.create_token", (type,)), [], handle).results
        self.close(others, blanks, handle)
        return branch.results


def _drop_shardings(op: Op) -> None:
    """On a mesh with Explicit axes, JAX annotates even the scalars in a reduction's body."""
    for region in op.regions:
        for inner in region.walk():
            for result in inner.results:
                result.sharding = None
            if inner.name in ops.MARKERS:
                with Edits() as edits:
                    replace_uses(inner.results[0], inner.operands[0])
                    edits.erase(inner)
