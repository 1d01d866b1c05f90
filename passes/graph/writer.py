"""Brings the module in line with its graph, touching only what differs. The graph is spent afterwards."""

from collections.abc import Sequence
from typing import Any

from shardfold.dialect import attributes as sdy_attributes
from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, UnreadableAttribute, attributes_of
from shardfold.dialect.bindings import ir, listed
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import (
    NEW,
    REWIRED,
    Block,
    Call,
    Function,
    Graph,
    ManualComputation,
    Op,
    Value,
    filled,
)

_STABLEHLO_MESH = "stablehlo.mesh"
_LONE_SHARDING_KEYS = ("sharding", "out_sharding")


def write_graph(graph: Graph) -> None:
    _Writer(graph).write_module()


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.module_body = graph.module.regions[0].blocks[0]
        self.lone: dict[Sharding, ir.Attribute] = {}
        self.per_value: dict[Sharding, ir.Attribute] = {}
        self.plain: dict[Signature, bool] = {}

    def write_module(self) -> None:
        graph = self.graph
        self.create_meshes()
        # Nothing is erased until all is created, as new ops borrow the locations of old ones.
        stale = [op.handle for function in graph.functions for op in function.source_ops if op.state >= NEW]
        for function in graph.functions:
            if function.is_copy:
                self.create_function(function)
            self.write_boundary(function, "arg_attrs", function.body.arguments)
            self.write_boundary(function, "res_attrs", function.results)
            self.write_block(function.body)
        for handle in stale[::-1]:
            handle.erase()
        if graph.has_new_types:
            self.write_types()
        for function in set(graph.source_functions).difference(graph.functions):
            function.handle.erase()
        self.drop_merged_meshes()
        if graph.functions != graph.source_functions:
            for function in graph.functions:
                self.module_body.append(function.handle)

    def write_types(self) -> None:
        for value in self.graph.retyped:
            _handle_of(value).set_type(value.type.handle)
        for function in self.graph.functions:
            inputs, results = (
                [value.type.handle for value in each] for each in (function.body.arguments, function.results)
            )
            function.handle.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))

    def create_meshes(self) -> None:
        graph = self.graph
        previous = next(reversed(graph.mesh_handles.values()), None)
        for name, mesh in graph.meshes.items():
            handle = graph.mesh_handles.get(name)
            if handle is None:
                attributes = {"sym_name": ir.StringAttr.get(name), "mesh": sdy_attributes.mesh_attribute(mesh)}
                place = ir.InsertionPoint.at_block_begin(self.module_body)
                handle = ir.Operation.create(ops.MESH, attributes=attributes, loc=graph.module.location, ip=place)
                if previous is not None:
                    handle.move_after(previous)
                previous = graph.mesh_handles[name] = handle
            if graph.meshes_are_lifted and _STABLEHLO_MESH not in handle.attributes:
                handle.attributes[_STABLEHLO_MESH] = sdy_attributes.stablehlo_mesh_attribute(mesh)

    def drop_merged_meshes(self) -> None:
        graph = self.graph
        survivors = {mesh.contents: name for name, mesh in graph.meshes.items()}
        for name, handle in graph.mesh_handles.items():
            if name not in graph.meshes:
                # Shardings are rewritten by now, but replica groups and ops without results name meshes too.
                if survivor := survivors.get(sdy_attributes.read_mesh(handle.attributes["mesh"]).contents):
                    for function in graph.functions:
                        ir.SymbolTable.replace_all_symbol_uses(name, survivor, function.handle)
                handle.erase()

    def create_function(self, function: Function) -> None:
        attributes = attributes_of(function.handle) | {"sym_name": ir.StringAttr.get(function.name)}
        place = ir.InsertionPoint(self.module_body)
        location = function.handle.location
        function.handle = ir.Operation.create(ops.FUNCTION, attributes=attributes, regions=1, loc=location, ip=place)
        self.create_block(function.body, function.handle.regions[0])

    def create_block(self, block: Block, region: Any) -> None:
        if block.ops:
            locations = [block.owner.handle.location] * len(block.arguments)
            if block.handle is not None:
                locations = [argument.location for argument in block.handle.arguments]
            block.handle = region.blocks.append(*[value.type.handle for value in block.arguments], arg_locs=locations)

    def write_boundary(self, function: Function, key: str, values: Sequence[Value]) -> None:
        attributes = function.handle.attributes
        entries: list[Any] = list(attributes[key]) if key in attributes else [ir.DictAttr.get({})] * len(values)
        changed = False
        for index, (value, entry) in enumerate(zip(values, entries)):
            wanted = self.lone_attribute(value.sharding)
            extra = self.graph.extra_attributes.get(value, {})
            if extra or (entry[SHARDING] != wanted if wanted and SHARDING in entry else wanted or SHARDING in entry):
                items = {named.name: named.attr for named in listed(entry)} | {SHARDING: wanted} | extra
                entries[index] = ir.DictAttr.get({name: item for name, item in items.items() if item is not None})
                changed = True
        if changed:
            _assign(attributes, key, ir.ArrayAttr.get(entries) if any(map(len, entries)) else None)

    def write_block(self, block: Block) -> None:
        per_value, plain, extra_attributes = self.per_value, self.plain, self.graph.extra_attributes
        uncreated: list[Op] = []
        for op in block.ops:
            if op.state == NEW:
                uncreated.append(op)
                continue
            if uncreated:
                self.create_ops(uncreated, ir.InsertionPoint(op.handle))
                uncreated = []
            if op.state == REWIRED:
                operands = op.handle.operands
                for index, value in enumerate(op.operands):
                    operands[index] = _handle_of(value)
            signature, results = op.signature, op.results
            if signature not in plain:
                plain[signature] = _is_plain(op)
            if not plain[signature] or (extra_attributes and op in extra_attributes):
                self.write_op(op)
                continue
            if results and (sharding := results[0].sharding) is not None:
                op.handle.attributes[SHARDING] = per_value.get(sharding) or self.list_attribute([sharding])
            if op.regions:
                for region in op.regions:
                    self.write_block(region)
        if uncreated:
            self.create_ops(uncreated, ir.InsertionPoint(block.handle))

    def create_ops(self, new_ops: list[Op], place: ir.InsertionPoint) -> None:
        for op in new_ops:
            op.handle = _create(op, place)
            for index, block in enumerate(op.regions):
                self.create_block(block, op.handle.regions[index])
            for value in op.results:
                for user, _ in value.uses:
                    user.state = user.state or REWIRED
            self.write_op(op)

    def write_op(self, op: Op) -> None:
        attributes, key = op.handle.attributes, op.signature.sharding_key
        if key in _LONE_SHARDING_KEYS:
            _assign(attributes, key, self.lone_attribute(op.results[0].sharding))
        elif op.results:  # an op without results may name its device, which stays as it is
            _assign(attributes, key, self.list_attribute(filled(op.results)))
        if isinstance(op, Call):
            attributes["callee"] = ir.FlatSymbolRefAttr.get(op.callee.name)
        elif isinstance(op, ManualComputation):
            attributes["manual_axes"] = sdy_attributes.manual_axes_attribute(op.manual_axes)
            attributes["in_shardings"] = sdy_attributes.per_value_attribute(op.global_in_shardings())
        elif op.signature.name == ops.NAMED_COMPUTATION:
            _assign(attributes, "in_shardings", self.list_attribute(filled(op.regions[0].arguments)))
        for name, attribute in self.graph.extra_attributes.get(op, {}).items():
            _assign(attributes, name, attribute)
        for block in op.regions:
            self.write_block(block)

    def lone_attribute(self, sharding: Sharding | None) -> ir.Attribute | None:
        if sharding and sharding not in self.lone:
            self.lone[sharding] = sdy_attributes.sharding_attribute(sharding)
        return self.lone[sharding] if sharding else None

    def list_attribute(self, shardings: Sequence[Sharding | None]) -> Any:
        present = [sharding for sharding in shardings if sharding]
        if len(present) != 1:
            return sdy_attributes.per_value_attribute(present) if present else None
        if present[0] not in self.per_value:
            self.per_value[present[0]] = sdy_attributes.per_value_attribute(present)
        return self.per_value[present[0]]


def _is_plain(op: Op) -> bool:
    """Whether all there is to write on such an op is a first sharding for its one result."""
    signature = op.signature
    is_bare = signature.sharding_key == SHARDING and SHARDING not in signature.attributes
    return is_bare and len(op.results) <= 1 and not isinstance(op, Call)


def _create(op: Op, place: ir.InsertionPoint) -> Any:
    name, attributes, location = op.signature.name, dict(op.signature.attributes), op.handle.location
    types = [value.type.handle for value in op.results]
    operands = [_handle_of(value) for value in op.operands]
    if UnreadableAttribute not in map(type, attributes.values()):
        return ir.Operation.create(name, types, operands, attributes, None, len(op.regions), location, place).operation
    # Such an attribute can only travel with a whole op, or through the parser.
    template = op.handle
    if template.name != name or (name == ops.CONSTANT and template.result.type != types[0]):
        template = ir.Operation.parse(f'"{name}"() <{{value = {attributes["value"]}}}> : () -> {types[0]}')
    handle = template.clone(place).operation
    handle.location = location
    for index, operand in enumerate(operands):
        handle.operands[index] = operand
    return handle


def _handle_of(value: Value) -> Any:
    op = value.op
    if op is None:
        return value.block.handle.arguments[value.index]
    return op.handle.result if len(op.results) == 1 else op.handle.results[value.index]


def _assign(attributes: Any, key: str, attribute: ir.Attribute | None) -> None:
    if attribute is not None:
        attributes[key] = attribute
    elif key in attributes:
        del attributes[key]
