"""Reads a module into a graph: its structure from the outline, and each distinct op once through the bindings."""

from typing import Any, Final

from shardfold.dialect import attributes as sdy_attributes
from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, attributes_of
from shardfold.dialect.bindings import ir, listed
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
    new_op,
)
from shardfold.passes.graph.outline import Outline

_ADVANCE: Final = ir.WalkResult.ADVANCE
_PRE_ORDER: Final = ir.WalkOrder.PRE_ORDER


def top_level_ops(module: ir.Operation) -> list[ir.Operation]:
    # Iterating the block would import each op's generated Python class.
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return _ADVANCE if len(found) == 1 else ir.WalkResult.SKIP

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


class _Kind:
    """What ops with one key in the outline have in common."""

    def __init__(self, signature: Signature, shardings: list[Sharding]) -> None:
        self.signature, self.shardings = signature, shardings
        self.as_elementwise: Signature | None = None  # for a bitcast that keeps its operand's shape


class _Scope:
    """The values that a region's ops can use, by their numbers in the outline."""

    def __init__(self, visible: list[Value | None], own_count: int) -> None:
        self.values, self.start, self.next = visible, len(visible), len(visible)
        visible.extend([None] * own_count)

    def define(self, value: Value) -> None:
        self.values[self.next] = value
        self.next += 1

    def close(self) -> None:
        del self.values[self.start :]


class _Reader:
    def __init__(self, module: ir.Operation) -> None:
        self.graph = Graph(module)
        self.outline = Outline(module)
        self.kinds: dict[object, _Kind] = {}
        self.types: dict[int, ValueType] = {}
        self.argument_types: dict[int, ValueType] = {}  # by their keys in the outline
        self.shardings: dict[int, list[Sharding]] = {}
        self.functions: dict[str, Function] = {}
        # Of the function being read, in text order.
        self.handles: list[Any] = []
        self.source_ops: list[Op] = []

    def read_module(self) -> None:
        graph, outline = self.graph, self.outline
        members = [self.declare(handle) for handle in top_level_ops(graph.module)]
        graph.functions = list(self.functions.values())
        graph.source_functions = list(graph.functions)
        outline.op()
        outline.region()
        outline.block()
        for function in members:
            outline.op()
            if function:
                self.read_function(function)
            else:
                outline.skip_regions()

    def declare(self, handle: Any) -> Function | None:
        graph, attributes = self.graph, handle.attributes
        if handle.name == ops.FUNCTION:
            name = attributes["sym_name"].value
            is_public = "sym_visibility" not in attributes or attributes["sym_visibility"].value != "private"
            self.functions[name] = Function(name, handle, graph.arena, is_public=is_public)
            return self.functions[name]
        if handle.name == ops.MESH:
            name = attributes["sym_name"].value
            graph.meshes[name] = sdy_attributes.read_mesh(attributes["mesh"], name)
            graph.mesh_handles[name] = handle
            _check_size(graph.meshes[name], handle)
        else:
            other = Signature(handle.name, (), attributes_of(handle))
            graph.other_symbols.update(other.symbols, [other.get("sym_name", "")])
        return None

    def read_function(self, function: Function) -> None:
        attributes, body = function.handle.attributes, function.body
        function_type = attributes["function_type"].value
        function.results = [Value(self.type_of(type), None, i) for i, type in enumerate(listed(function_type.results))]
        # The boundary first, as the order in which shardings appear names inline meshes.
        arguments, results = [self.boundary(function, attributes.get(key)) for key in ("arg_attrs", "res_attrs")]
        self.handles, self.source_ops = [], function.source_ops
        function.handle.walk(self.keep_handle, _PRE_ORDER)
        self.read_region(body, function.handle, 0, [], 0)
        if body.handle is None:
            body.arguments = [Argument(self.type_of(type), body, i) for i, type in enumerate(function_type.inputs)]
        for argument, sharding in zip(body.arguments, arguments):
            argument.sharding = sharding
        for result, sharding in zip(function.results, results):
            result.sharding = sharding

    def boundary(self, function: Function, entries: Any) -> list[Sharding | None]:
        attributes = [each[SHARDING] if SHARDING in each else None for each in listed(entries or ())]  # noqa: SIM401
        return [None if each is None else self.shardings_of(each, function.handle)[0] for each in attributes]

    def keep_handle(self, handle: Any) -> object:
        self.handles.append(handle)
        return _ADVANCE

    def read_region(self, block: Block, owner: Any, index: int, visible: list[Value | None], depth: int) -> None:
        block_count, value_count = self.outline.region()
        if block_count == 0:
            return
        if block_count > 1:
            raise ShardfoldError(f"'{owner.name}' has several blocks in one region; StableHLO has one", owner.location)
        if depth > MAX_REGION_DEPTH:
            raise ShardfoldError(f"regions are nested too deeply; the limit is {MAX_REGION_DEPTH}", owner.location)
        block.handle = owner.regions[index].blocks[0]
        block.own_landmarks()  # none so far; `read_op` adds to them
        scope = _Scope(visible, value_count)
        op_count, type_keys = self.outline.block()
        for position, key in enumerate(type_keys):
            if key not in self.argument_types:
                self.argument_types[key] = self.type_of(block.handle.arguments[position].type)
            block.arguments.append(argument := Argument(self.argument_types[key], block, position))
            scope.define(argument)
        for _ in range(op_count):
            self.read_op(block, scope, depth)
        scope.close()

    def read_op(self, block: Block, scope: _Scope, depth: int) -> None:
        handle = self.handles[len(self.source_ops) + 1]  # the first is the function's
        key = self.outline.op()
        kind = self.kinds.get(key)
        if kind is None:
            kind = self.kinds[key] = self.read_kind(handle)
        operands = [_defined(scope.values[number], handle) for number in self.outline.operands]
        signature = kind.signature
        if kind.as_elementwise is not None and operands[0].type.shape == signature.result_types[0].shape:
            signature = kind.as_elementwise
        op = new_op(signature, operands, block, handle, IN_PLACE)
        types = signature.result_types
        if len(types) == 1:
            op.results = (Value(types[0], op, 0),)
        else:
            op.results = tuple([Value(type, op, index) for index, type in enumerate(types)])
        for result in op.results:
            scope.define(result)
        for result, sharding in zip(op.results, kind.shardings):
            result.sharding = sharding
        block.ops.append(op)
        self.source_ops.append(op)
        if signature.is_landmark:
            block.own_landmarks().append(op)
            if isinstance(op, Call):
                op.callee = self.callee_of(op)
            if self.outline.region_count:
                self.read_regions(op, [] if self.outline.is_isolated else scope.values, depth + 1)

    def callee_of(self, call: Op) -> Function:
        if callee := self.functions.get(call.signature.get("callee")):
            return callee
        raise ShardfoldError("the callee is in a module within a function, which is not supported", call.location)

    def read_kind(self, handle: Any) -> _Kind:
        name, attributes = handle.name, attributes_of(handle)
        types = tuple([self.type_of(type) for type in handle.results.types])
        signature = Signature(name, types, attributes, has_regions=self.outline.region_count > 0)
        self.graph.attribute_names.update(attributes)
        own = attributes.get(signature.sharding_key)
        kind = _Kind(signature, self.shardings_of(own, handle) if own else [])
        if name == ops.BITCAST:
            kind.as_elementwise = Signature(name, types, attributes, is_elementwise=True)
        return kind

    def read_regions(self, op: Op, visible: list[Value | None], depth: int) -> None:
        shardings: list[Sharding] = []
        if declared := op.signature.attributes.get("in_shardings"):
            shardings = self.shardings_of(declared, op.handle)
            if isinstance(op, ManualComputation):
                op.in_shardings = list(shardings)
                op.manual_axes = sdy_attributes.read_manual_axes(op.signature.attributes["manual_axes"])
                shardings = [sharding.local(op.manual_axes) for sharding in shardings]
        op.regions = tuple([Block(op, None) for _ in range(self.outline.region_count)])
        for index, block in enumerate(op.regions):
            self.read_region(block, op.handle, index, visible, depth)
        for argument, sharding in zip(op.regions[0].arguments, shardings):
            argument.sharding = sharding

    def type_of(self, handle: ir.Type) -> ValueType:
        key = hash(handle)  # its address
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
        by_handle = {op.handle: op for function in self.graph.functions for op in function.source_ops}
        for value in self.graph.values():
            if len(value.uses) > 1 and value.type.rank:
                user, index = value.uses[0]
                newest_first = user.handle.operands[index].uses
                value.uses = [(by_handle[use.owner.operation], use.operand_number) for use in newest_first][::-1]


def _defined(value: Value | None, user: Any) -> Value:
    if value is None:
        raise ShardfoldError(f"'{user.name}' uses a value that is defined after it", user.location)
    return value
