"""Reads a module into a graph. Every call into the bindings counts here: reading is most of a run."""

from collections.abc import Generator
from typing import Any

from shardfold.dialect import attributes as sdy_attributes
from shardfold.dialect import ops
from shardfold.dialect.attributes import attributes_of
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.limits import MAX_DEVICES, MAX_REGION_DEPTH
from shardfold.passes.graph.nodes import (
    IN_PLACE,
    Argument,
    Block,
    Call,
    Function,
    Graph,
    ManualComputation,
    Op,
    Value,
)

_ADVANCE, _SKIP, _PRE_ORDER = ir.WalkResult.ADVANCE, ir.WalkResult.SKIP, ir.WalkOrder.PRE_ORDER

# Called directly, the bindings' accessors cost up to half of what `op.name` or `hash(value)` does.
# Values, types and attributes hash by address, which makes the hash much the cheapest key.
_Operation: Any = ir.Operation
_Value: Any = ir.Value
_name_of, _attributes_of = _Operation.name.fget, _Operation.attributes.fget
_operands_of, _result_of, _type_of = _Operation.operands.fget, _Operation.result.fget, _Value.type.fget
_value_key, _type_key, _attribute_key = _Value.__hash__, ir.Type.__hash__, ir.Attribute.__hash__
_count_attributes = ir.OpAttributeMap.__len__

# Common ops with one result and no regions: how many operands they take, the attribute that they always
# have, and whether the result's type follows from that attribute or else is that of the first operand.
_COMMON_OPS: dict[str, tuple[int, str | None, bool]] = {
    **dict.fromkeys(ops.SAME_TYPE_UNARY, (1, None, True)),
    **dict.fromkeys(ops.SAME_TYPE_BINARY, (2, None, True)),
    **dict.fromkeys(ops.CONSTANTS, (0, "value", True)),
    "chlo.square": (1, None, True),
    "stablehlo.convert": (1, None, False),
    "stablehlo.select": (3, None, False),
    ops.IOTA: (0, "iota_dimension", False),
    ops.RESHAPE: (1, None, False),
    ops.BROADCAST: (1, "broadcast_dimensions", False),
    ops.TRANSPOSE: (1, "permutation", False),
}
_OP_CLASSES: dict[str, type[Op]] = {ops.CALL: Call, ops.MANUAL_COMPUTATION: ManualComputation}


def top_level_ops(module: ir.Operation) -> list[ir.Operation]:
    # Iterating the block would import each op's generated Python class.
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return _ADVANCE if len(found) == 1 else _SKIP

    module.walk(visit, _PRE_ORDER)
    return found[1:]


def read_graph(module: ir.Operation, *, true_use_order: bool = False) -> Graph:
    """Uses are listed in text order, unless `true_use_order` asks for the order that earlier passes left."""
    reader = _Reader(module)
    reader.read_module()
    if true_use_order:
        reader.read_use_order()
    return reader.graph


def _check_size(mesh: Mesh, owner: Any) -> None:
    if mesh.device_count > MAX_DEVICES:
        message = f"the mesh {mesh} has {mesh.device_count:,} devices; the limit is {MAX_DEVICES:,}"
        raise ShardfoldError(message, owner.location)


class _Reader:
    def __init__(self, module: ir.Operation) -> None:
        self.graph = Graph(module)
        self.values: dict[int, Value] = {}
        self.types: dict[int, ValueType] = {}
        self.shardings: dict[int, list[Sharding]] = {}
        self.signatures: dict[tuple[object, ...], Signature] = {}
        # Each common op has its own table of signatures, which keeps the keys short.
        self.common: dict[str, tuple[int, str | None, bool, dict[object, Signature]]] = {
            name: (*facts, {}) for name, facts in _COMMON_OPS.items()
        }
        self.functions: dict[str, Function] = {}
        self.failure: BaseException | None = None

    def read_module(self) -> None:
        graph = self.graph
        for handle in top_level_ops(graph.module):
            attributes: Any = handle.attributes
            if handle.name == ops.MESH:
                name = attributes["sym_name"].value
                graph.meshes[name] = sdy_attributes.read_mesh(attributes["mesh"], name)
                graph.mesh_handles[name] = handle
                _check_size(graph.meshes[name], handle)
            elif handle.name == ops.FUNCTION:
                name = attributes["sym_name"].value
                is_public = "sym_visibility" not in attributes or attributes["sym_visibility"].value != "private"
                self.functions[name] = Function(name, handle, graph.arena, is_public=is_public)
            else:
                other = Signature(handle.name, (), attributes_of(handle))
                graph.other_symbols.update(other.symbols, [other.get("sym_name", "")])
        graph.functions = list(self.functions.values())
        graph.source_functions = list(graph.functions)
        for function in graph.functions:
            self.read_function(function)

    def read_function(self, function: Function) -> None:
        attributes = function.handle.attributes
        function_type = attributes["function_type"].value
        body = function.body
        if blocks := function.handle.regions[0].blocks:
            self.read_arguments(body, function.handle, blocks)
        else:
            body.arguments = [Argument(self.type_of(type), body, i) for i, type in enumerate(function_type.inputs)]
        function.results = [Value(self.type_of(type), None, i) for i, type in enumerate(function_type.results)]
        for key, values in (("arg_attrs", body.arguments), ("res_attrs", function.results)):
            for value, entry in zip(values, attributes.get(key, ())):
                if sdy_attributes.SHARDING in entry:
                    (value.sharding,) = self.shardings_of(entry[sdy_attributes.SHARDING], function.handle)
        if blocks:
            self.read_ops(function)

    def read_arguments(self, block: Block, owner: Any, blocks: Any) -> None:
        if len(blocks) > 1:
            raise ShardfoldError(f"'{owner.name}' has several blocks in one region; StableHLO has one", owner.location)
        block.handle = blocks[0]
        block.own_landmarks()  # none so far; `read_any_op` adds to them
        handles = block.handle.arguments
        for index in range(len(handles)):  # as everywhere here: iterating ends with a costly exception
            handle = handles[index]
            argument = self.values[_value_key(handle)] = Argument(self.type_of(_type_of(handle)), block, index)
            block.arguments.append(argument)

    def read_ops(self, function: Function) -> None:
        receiver = self.receive_ops(function)
        next(receiver)
        function.handle.walk(receiver.send, _PRE_ORDER)
        receiver.close()
        if self.failure:
            raise self.failure

    def receive_ops(self, function: Function) -> Generator[ir.WalkResult, Any, None]:
        """Is sent each op of a walk. Resuming is cheaper than calling, and the op is still in the CPU's cache."""
        values, common_ops, source_ops, made = self.values, self.common, function.source_ops, function.arena.ops
        new = object.__new__
        # The walk is flat, so count the ops that each open region still awaits.
        block, awaited = function.body, -1
        suspended: list[tuple[Block, int]] = []
        identity: object
        handle = yield _ADVANCE  # the function itself
        try:
            while True:
                handle = yield _ADVANCE
                while not awaited:
                    block, awaited = suspended.pop()
                if suspended:
                    awaited -= 1
                name = _name_of(handle)
                attributes = _attributes_of(handle)
                common = common_ops.get(name)
                if common is None or _count_attributes(attributes) != (common[1] is not None):
                    op = self.read_any_op(handle, name, attributes, block)
                    source_ops.append(op)
                    if op.regions:
                        suspended.append((block, awaited))
                        suspended += [(each, len(each.handle.operations)) for each in op.regions[::-1] if each.handle]
                        awaited = 0
                    continue

                # Nine ops in ten come this way, so the constructors of Op and Value are written out.
                arity, key, is_type_implied, signatures = common
                op = new(Op)
                if arity == 1:
                    first = values[_value_key(_operands_of(handle)[0])]
                    first.uses.append((op, 0))
                    op.operands = [first]
                elif arity == 2:
                    pair = _operands_of(handle)
                    first, second = values[_value_key(pair[0])], values[_value_key(pair[1])]
                    first.uses.append((op, 0))
                    second.uses.append((op, 1))
                    op.operands = [first, second]
                elif arity:
                    op.operands = self.operands_of(handle)
                    for index, operand in enumerate(op.operands):
                        operand.uses.append((op, index))
                else:
                    op.operands = []
                result = _result_of(handle)
                if key is None:
                    identity = first.type if is_type_implied and first.type.is_plain else _type_key(_type_of(result))
                else:
                    try:
                        identity = _attribute_key(attributes[key])
                    except TypeError:
                        identity = attributes_of(handle)[key]
                    if not is_type_implied:
                        identity = (identity, _type_key(_type_of(result)))
                signature = signatures.get(identity)
                if signature is None:
                    types = (self.type_of(_type_of(result)),)
                    signature = signatures[identity] = Signature(name, types, attributes_of(handle))
                value = values[_value_key(result)] = new(Value)
                value.type = signature.result_types[0]
                value.op = op
                value.index = 0
                value.sharding = None
                value.uses = []
                op.signature = signature
                op.results = (value,)
                op.block = block
                op.handle = handle
                op.state = IN_PLACE
                op.regions = ()
                block.ops.append(op)
                source_ops.append(op)
                made.append(op)
        except KeyError:
            self.failure = ShardfoldError(f"'{handle.name}' uses a value that is defined after it", handle.location)
        except (Exception, KeyboardInterrupt) as error:  # the bindings would pass on only its text
            self.failure = error
        yield ir.WalkResult.INTERRUPT

    def operands_of(self, handle: Any) -> list[Value]:
        values, operands = self.values, _operands_of(handle)
        return [values[_value_key(operands[index])] for index in range(len(operands))]

    def read_any_op(self, handle: Any, name: str, attributes: Any, block: Block) -> Op:
        operands = self.operands_of(handle)
        results, regions = handle.results, handle.regions
        results = [results[index] for index in range(len(results))]
        keys = attributes.keys()
        entries: list[object]
        try:
            entries = [_attribute_key(attributes[key]) for key in keys]
        except TypeError:
            entries = list(map(hash, attributes_of(handle).values()))
        is_plain_bitcast = name == ops.BITCAST and operands[0].type.shape == self.type_of(results[0].type).shape
        region_count = len(regions)
        identity = (name, region_count, is_plain_bitcast, *keys, *entries, *map(_type_key, map(_type_of, results)))
        signature = self.signatures.get(identity)
        if signature is None:
            types = tuple([self.type_of(result.type) for result in results])
            signature = Signature(name, types, attributes_of(handle), has_regions=region_count > 0)
            signature = self.signatures[identity] = signature.as_elementwise() if is_plain_bitcast else signature
            self.graph.has_given_rules |= signature.given_rule is not None
        op = _OP_CLASSES.get(name, Op)(signature, operands, block, handle, IN_PLACE)
        op.results = [Value(type, op, index) for index, type in enumerate(signature.result_types)]
        for value in op.results:
            self.values[_value_key(results[value.index])] = value
        if own := signature.attributes.get(signature.sharding_key):
            for value, sharding in zip(op.results, self.shardings_of(own, handle)):
                value.sharding = sharding
        block.ops.append(op)
        if signature.is_landmark:
            block.own_landmarks().append(op)
            if isinstance(op, Call):
                op.callee = self.functions[signature.get("callee")]
            if region_count:
                self.read_regions(op, regions)
        return op

    def read_regions(self, op: Op, regions: Any) -> None:
        if op.block.owner.__class__ is not Function and sum(1 for _ in op.ancestors()) >= MAX_REGION_DEPTH:
            raise ShardfoldError(f"regions are nested too deeply; the limit is {MAX_REGION_DEPTH}", op.location)
        op.regions = [Block(op, None) for _ in range(len(regions))]
        for index, block in enumerate(op.regions):
            if len(blocks := regions[index].blocks):
                self.read_arguments(block, op.handle, blocks)
        if declared := op.signature.attributes.get("in_shardings"):
            shardings = self.shardings_of(declared, op.handle)
            if isinstance(op, ManualComputation):
                op.in_shardings = list(shardings)
                op.manual_axes = sdy_attributes.read_manual_axes(op.signature.attributes["manual_axes"])
                shardings = [sharding.local(op.manual_axes) for sharding in shardings]
            for argument, sharding in zip(op.regions[0].arguments, shardings):
                argument.sharding = sharding

    def type_of(self, handle: ir.Type) -> ValueType:
        key = _type_key(handle)
        return self.types.get(key) or self.types.setdefault(key, ValueType(handle))

    def shardings_of(self, attribute: ir.Attribute, owner: Any) -> list[Sharding]:
        shardings = self.shardings.get(hash(attribute))
        if shardings is None:
            try:
                entries = sdy_attributes.sharding_attributes_in(attribute)
                shardings = [sdy_attributes.read_sharding(entry, self.graph.meshes) for entry in entries]
            except ShardfoldError as error:
                raise ShardfoldError(error.args[0], owner.location) from None
            for mesh in {sharding.mesh for sharding in shardings if sharding.mesh.name is None}:
                _check_size(mesh, owner)
            self.shardings[hash(attribute)] = shardings
            self.graph.source_shardings.update(dict.fromkeys(shardings))
        return shardings

    def read_use_order(self) -> None:
        by_handle = {hash(op.handle): op for function in self.graph.functions for op in function.source_ops}
        for value in self.values.values():
            if len(value.uses) > 1 and value.type.rank:
                user, index = value.uses[0]
                newest_first = user.handle.operands[index].uses
                value.uses = [(by_handle[hash(use.owner.operation)], use.operand_number) for use in newest_first][::-1]
