"""Turns the instructions of fragments into ops of a graph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shardfold.dialect.attributes import UnreadableAttribute
from shardfold.dialect.axes import Axes
from shardfold.dialect.bindings import ir
from shardfold.dialect.factors import Shape
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.nodes import NEW, Argument, Block, Op, Value
from shardfold.passes.partitioning.local.builder import Builder, tensor_type
from shardfold.passes.partitioning.local.devices import device_groups, stride_of
from shardfold.passes.partitioning.local.fragments import OWN_OP, POSITION, Fragment, Instruction, Local

PARTITION_ID, RETURN = "stablehlo.partition_id", "stablehlo.return"
_CHANNEL = "#stablehlo.channel_handle<handle = 1, type = 1>"  # any positive one makes groups hold partitions

OwnOp = Callable[[Instruction, list[Value]], Sequence[Value]]


class Cursor:
    """The ops of a block so far."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.ops: list[Op] = []
        self.written: dict[object, Sequence[Value]] = {}  # so that fragments share what they have in common


class InstructionWriter:
    def __init__(self) -> None:
        self.attribute: Callable[[str], Any] = functools.cache(_parsed)
        self._types: dict[tuple[Shape, str], ValueType] = {}
        self._signatures: dict[object, Signature] = {}

    def type(self, shape: Shape, element: str) -> ValueType:
        if (shape, element) not in self._types:
            self._types[shape, element] = ValueType(ir.Type.parse(tensor_type(shape, element)))
        return self._types[shape, element]

    def op(self, at: Cursor, signature: Signature, operands: Sequence[Value], handle: Any) -> Op:
        op = Op(signature, list(operands), at.block, handle, NEW)
        op.results = tuple([Value(type, op, index) for index, type in enumerate(signature.result_types)])
        at.ops.append(op)
        return op

    def region(self, op: Op, types: Sequence[ValueType] = ()) -> Cursor:
        """A further region for a new op. `close` ends it."""
        block = Block(op, None)
        block.arguments = [Argument(type, block, index) for index, type in enumerate(types)]
        op.regions += (block,)
        return Cursor(block)

    def close(self, at: Cursor, returned: Sequence[Value], handle: Any, name: str = RETURN) -> None:
        self.op(at, self.signature(name, ()), returned, handle)
        at.block.ops, at.block.landmarks = at.ops, None

    def signature(self, name: str, types: tuple[ValueType, ...], *, has_regions: bool = False) -> Signature:
        if (name, types) not in self._signatures:
            self._signatures[name, types] = Signature(name, types, has_regions=has_regions)
        return self._signatures[name, types]

    def fragment(
        self,
        at: Cursor,
        fragment: Fragment,
        inputs: Sequence[Value],
        mesh: Mesh,
        handle: Any,
        own_op: OwnOp | None = None,
    ) -> list[Value]:
        """New ops take their location from `handle`."""
        values = list(inputs)
        for instruction in fragment.instructions:
            operands = [values[local.number] for local in instruction.inputs]
            if instruction.name == OWN_OP:
                assert own_op is not None
                values += own_op(instruction, operands)
            else:
                key: tuple[object, ...] = (
                    instruction.name,
                    instruction.axes,
                    instruction.pairs,
                    instruction.combiner,
                    mesh,
                    *operands,
                )
                key += (*instruction.attributes.values(), *(local[1:] for local in instruction.outputs))
                if key not in at.written:
                    at.written[key] = self._write(at, instruction, operands, mesh, handle)
                values += at.written[key]
        return [values[local.number] for local in fragment.outputs]

    def _write(
        self, at: Cursor, instruction: Instruction, operands: list[Value], mesh: Mesh, handle: Any
    ) -> Sequence[Value]:
        if instruction.name == POSITION:
            return self.fragment(
                at, _position(instruction.axes, mesh, instruction.outputs[0].element), [], mesh, handle
            )
        if (instruction, mesh) not in self._signatures:
            texts = {**instruction.attributes, **_group_attributes(instruction, mesh)}
            types = tuple(self.type(local.shape, local.element) for local in instruction.outputs)
            attributes = {key: self.attribute(text) for key, text in texts.items()}
            signature = Signature(instruction.name, types, attributes, has_regions=bool(instruction.combiner))
            self._signatures[instruction, mesh] = signature
        op = self.op(at, self._signatures[instruction, mesh], operands, handle)
        if instruction.combiner:
            scalar = self.type((), instruction.outputs[0].element)
            inner = self.region(op, (scalar, scalar))
            combined = self.op(inner, self.signature(instruction.combiner, (scalar,)), inner.block.arguments, handle)
            self.close(inner, combined.results, handle)
        return op.results


def _parsed(text: str) -> ir.Attribute | UnreadableAttribute:
    return UnreadableAttribute(text) if "complex<" in text else ir.Attribute.parse(text)


@functools.lru_cache(maxsize=256)
def replica_groups(axes: Axes, mesh: Mesh) -> str:
    return _matrix(device_groups(axes, mesh))


def _matrix(rows: list[list[int]]) -> str:
    return f"dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def _group_attributes(instruction: Instruction, mesh: Mesh) -> Mapping[str, str]:
    if not instruction.axes:
        return {}
    if instruction.pairs:
        pairs = [[group[a], group[b]] for group in device_groups(instruction.axes, mesh) for a, b in instruction.pairs]
        return {"channel_handle": _CHANNEL, "source_target_pairs": _matrix(pairs)}
    flag = {} if instruction.name == "stablehlo.all_to_all" else {"use_global_device_ids": "unit"}
    return {"channel_handle": _CHANNEL, "replica_groups": replica_groups(instruction.axes, mesh), **flag}


@functools.lru_cache(maxsize=256)
def _position(axes: Axes, mesh: Mesh, element: str) -> Fragment:
    builder = Builder([], 0)
    place = builder.convert(builder.op(PARTITION_ID, [], (), "ui32"), "i32")
    if mesh.device_ids:
        places = sorted(range(mesh.device_count), key=mesh.device_ids.__getitem__)
        place = builder.reshape(builder.rows(builder.constant(str(places), "i32", (len(places),)), 0, place, 1), ())
    position: Local | None = None
    for axis in axes:
        stride = stride_of(axis, mesh)
        index = builder.binary("divide", place, stride) if stride > 1 else place
        index = builder.binary("remainder", index, axis.size) if stride * axis.size < mesh.device_count else index
        position = builder.binary("add", builder.binary("multiply", position, axis.size), index) if position else index
    return builder.finish([builder.convert(position or builder.number(0, "i32"), element)])
