"""Reads a module into a graph. Every call into the bindings counts here: reading is most of a run."""

from typing import Any

from shardfold.dialect import attributes as sdy_attributes
from shardfold.dialect import ops
from shardfold.dialect.attributes import attributes_of
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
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

# Common ops with one result and no regions: how many operands they take, the attribute that they
# always have, and whether the result has the type of the first operand.
_COMMON_OPS: dict[str, tuple[int, str | None, bool]] = {
    **dict.fromkeys(ops.SAME_TYPE_UNARY, (1, None, True)),
    **dict.fromkeys(ops.SAME_TYPE_BINARY, (2, None, True)),
    **dict.fromkeys(ops.CONSTANTS, (0, "value", False)),
    "chlo.square": (1, None, True),
    "stablehlo.convert": (1, None, False),
    "stablehlo.select": (3, None, False),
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


class _Reader:
    def __init__(self, module: ir.Operation) -> None:
        self.graph = Graph(module)
        # Values, types and attributes hash by address, and the hash is much the cheapest key.
        self.values: dict[int, Value] = {}
        self.types: dict[int, ValueType] = {}
        self.shardings: dict[int, list[Sharding]] = {}
        self.signatures: dict[tuple[object, ...], Signature] = {}
        self.functions: dict[str, Function] = {}

    def read_module(self) -> None:
        graph = self.graph
        for handle in top_level_ops(graph.module):
            attributes: Any = handle.attributes
            if handle.name == ops.MESH:
                name = attributes["sym_name"].value
                mesh = graph.meshes[name] = sdy_attributes.read_mesh(attributes["mesh"], name)
                graph.mesh_handles[name] = handle
                if mesh.device_count > MAX_DEVICES:
                    message = f"mesh @{name} has {mesh.device_count:,} devices; the limit is {MAX_DEVICES:,}"
                    raise ShardfoldError(message, handle.location)
            elif handle.name == ops.FUNCTION:
                name = attributes["sym_name"].value
                is_public = "sym_visibility" not in attributes or attributes["sym_visibility"].value != "private"
                self.functions[name] = Function(name, handle, is_public=is_public)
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
        for index, handle in enumerate(block.handle.arguments):
            argument = self.values[hash(handle)] = Argument(self.type_of(handle.type), block, index)
            block.arguments.append(argument)

    def read_ops(self, function: Function) -> None:
        handles: list[Any] = []
        note = handles.append
        function.handle.walk(lambda handle: note(handle) or _ADVANCE, _PRE_ORDER)
        values, types, signatures, source_ops = self.values, self.types, self.signatures, function.source_ops
        # The walk is flat, so count the ops that each open block still awaits.
        block, awaited = function.body, len(function.body.handle.operations)
        suspended: list[tuple[Block, int]] = []
        for handle in handles[1:]:
            while not awaited:
                block, awaited = suspended.pop()
            awaited -= 1
            name = handle.name
            common = _COMMON_OPS.get(name)
            attributes = handle.attributes
            if common and len(attributes) == (common[1] is not None):
                arity, key, keeps_type = common
                try:
                    if arity == 1:
                        operands = [values[hash(handle.operands[0])]]
                    elif arity == 2:
                        pair = handle.operands
                        operands = [values[hash(pair[0])], values[hash(pair[1])]]
                    else:
                        operands = self.operands_of(handle) if arity else []
                except KeyError:
                    raise _used_too_early(handle) from None
                result = handle.result
                if not (keeps_type and (type := operands[0].type).is_plain):
                    type = types.get(hash(result.type)) or self.type_of(result.type)
                try:
                    identity = (name, type, key and hash(attributes[key]))
                except TypeError:
                    identity = (name, type, attributes_of(handle)[key])
                signature = signatures.get(identity)
                if signature is None:
                    signature = signatures[identity] = Signature(name, (type,), attributes_of(handle))
                op = Op(signature, operands, block, handle, IN_PLACE)
                value = values[hash(result)] = Value(type, op)
                op.results = (value,)
            else:
                op = self.read_any_op(handle, name, block)
            block.ops.append(op)
            source_ops.append(op)
            if op.regions:
                suspended.append((block, awaited))
                suspended += [(inner, len(inner.handle.operations)) for inner in reversed(op.regions) if inner.handle]
                awaited = 0

    def operands_of(self, handle: Any) -> list[Value]:
        try:
            return [self.values[hash(operand)] for operand in handle.operands]
        except KeyError:
            raise _used_too_early(handle) from None

    def read_any_op(self, handle: Any, name: str, block: Block) -> Op:
        operands = self.operands_of(handle)
        results = list(handle.results)
        regions = handle.regions
        types = tuple([self.type_of(result.type) for result in results])
        entries = attributes_of(handle)
        is_plain_bitcast = name == ops.BITCAST and operands[0].type.shape == types[0].shape
        identity = (name, types, len(regions), is_plain_bitcast, *entries, *map(hash, entries.values()))
        signature = self.signatures.get(identity)
        if signature is None:
            signature = Signature(name, types, entries, has_regions=len(regions) > 0)
            signature = self.signatures[identity] = signature.as_elementwise() if is_plain_bitcast else signature
            self.graph.has_given_rules |= signature.given_rule is not None
        op = _OP_CLASSES.get(name, Op)(signature, operands, block, handle, IN_PLACE)
        op.results = [Value(type, op, index) for index, type in enumerate(types)]
        for result, value in zip(results, op.results):
            self.values[hash(result)] = value
        if own := signature.attributes.get(signature.sharding_key):
            for value, sharding in zip(op.results, self.shardings_of(own, handle)):
                value.sharding = sharding
        if isinstance(op, Call):
            op.callee = self.functions[signature.get("callee")]
        if len(regions):
            self.read_regions(op, regions)
        return op

    def read_regions(self, op: Op, regions: Any) -> None:
        if op.block.owner.__class__ is not Function and sum(1 for _ in op.ancestors()) >= MAX_REGION_DEPTH:
            raise ShardfoldError(f"regions are nested too deeply; the limit is {MAX_REGION_DEPTH}", op.location)
        op.regions = [Block(op, None) for _ in range(len(regions))]
        for index, block in enumerate(op.regions):
            if blocks := regions[index].blocks:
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
        key = hash(handle)
        return self.types.get(key) or self.types.setdefault(key, ValueType(handle))

    def shardings_of(self, attribute: ir.Attribute, owner: Any) -> list[Sharding]:
        shardings = self.shardings.get(hash(attribute))
        if shardings is None:
            try:
                entries = sdy_attributes.sharding_attributes_in(attribute)
                shardings = [sdy_attributes.read_sharding(entry, self.graph.meshes) for entry in entries]
            except ShardfoldError as error:
                raise ShardfoldError(error.args[0], owner.location) from None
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


def _used_too_early(handle: Any) -> ShardfoldError:
    return ShardfoldError(f"'{handle.name}' uses a value that is defined after it", handle.location)
