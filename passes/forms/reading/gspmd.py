"""Reads GShard's and GSPMD's annotations, as PyTorch/XLA, older JAX and XLA's dumps write them."""

import itertools
import re
from collections.abc import Collection
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, mesh_attribute, per_value_attribute, sharding_attribute
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd import (
    ENTER_MANUAL,
    GLOBAL_TO_LOCAL,
    HLO_SHARDING,
    LEAVE_MANUAL,
    LOCAL_TO_GLOBAL,
    RESULT_SHARDING_CALL,
    SHARDING_CALL,
)
from shardfold.dialect.gspmd.text import GspmdSharding, parse_shardings
from shardfold.dialect.gspmd.tilings import derive_meshes, layout_on
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Dim, Layout, Sharding
from shardfold.dialect.value_type import ValueType
from shardfold.passes.forms.reading.frontend_attributes import import_all_but_shardings
from shardfold.passes.forms.reading.manual_regions import Border, enclose_manual_regions
from shardfold.passes.graph import ir_editing
from shardfold.passes.graph.ir_editing import BOUNDARY_KEYS, located_at, target_of
from shardfold.passes.graph.limits import MAX_DEVICES

_MODULE_COPIES = ("mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding")
_ENTRIES = (ENTER_MANUAL, GLOBAL_TO_LOCAL)
_BORDERS = (*_ENTRIES, LEAVE_MANUAL, LOCAL_TO_GLOBAL)
_CONSTRAINTS = (SHARDING_CALL, RESULT_SHARDING_CALL)


def import_gspmd(module: ir.Operation) -> None:
    import_all_but_shardings(module)
    functions = ir_editing.functions_of(module)
    everything = [op for function in functions for op in ir_editing.nested_ops(function)]
    annotated = [
        op for op in everything if HLO_SHARDING in op.attributes or target_of(op) in (SHARDING_CALL, *_BORDERS)
    ]
    holders = [(op, op.attributes) for op in annotated]
    holders += [(each, entry) for each in functions for key in BOUNDARY_KEYS for entry in each.attributes.get(key, ())]
    first_group = 1 + max((op.attributes["group_id"].value for op in everything if op.name == ops.GROUP), default=-1)
    importer = _Importer(module, holders, first_group)
    for function in functions:
        with located_at(function):
            importer.convert_boundary(function)
    borders, others = [], []
    for op in annotated:
        with located_at(op):
            if border := importer.border_of(op):
                borders.append((op, border))
            else:
                others.append(op)
    for op in others:
        with located_at(op):
            importer.convert_op(op)
    enclose_manual_regions(borders)
    for key in _MODULE_COPIES:
        if key in module.attributes:
            del module.attributes[key]


class _Importer:
    def __init__(self, module: Any, holders: list[tuple[Any, Any]], first_group: int) -> None:
        self.module = module
        self.parsed: dict[ir.Attribute, list[GspmdSharding]] = {}
        self.layouts: dict[int, tuple[Mesh, Layout]] = {}
        own = list(ir_editing.meshes_of(module).values())
        self.declared = {mesh._replace(name=None): mesh for mesh in reversed(own)}
        self.first_group = first_group
        self.groups: dict[object, int] = {}
        self.on_arguments: dict[Any, GspmdSharding] = {}
        counts: set[int] = set()
        for op, attributes in holders:
            if HLO_SHARDING in attributes and (text := attributes[HLO_SHARDING]) not in self.parsed:
                with located_at(op):
                    if not isinstance(text, ir.StringAttr):
                        raise ShardfoldError(f"{HLO_SHARDING} must be a string, not {text}")
                    self.parsed[text] = parse_shardings(text.value_bytes, MAX_DEVICES)
                    counts.update(filter(None, (each.device_count for each in self.parsed[text])))
                    if len(counts) > 1:
                        few, many = min(counts), max(counts)
                        raise ShardfoldError(f"some shardings are for {few} devices, and some for {many}")
        leaves = list(itertools.chain(*self.parsed.values()))
        stated = module.attributes.get("mhlo.num_partitions")
        count = max(
            counts
            or [mesh.device_count for mesh in own if mesh.axes]
            or [max(1, stated.value) if isinstance(stated, ir.IntegerAttr) else 1]
        )
        named = [self.declare(each.named.sharding.mesh, "mesh") for each in leaves if each.named]
        self.meshes = [mesh for mesh in dict.fromkeys([*own, *named]) if mesh.axes and mesh.device_count == count]
        grids = [each.grid for each in leaves if each.grid is not None]
        homeless = [grid for grid in grids if all(layout_on(mesh, grid) is None for mesh in self.meshes)]
        if homeless or not self.meshes:
            self.meshes += [self.declare(mesh, "mesh") for mesh in derive_meshes(homeless, count)]

    def declare(self, mesh: Mesh, name: str) -> Mesh:
        if mesh not in self.declared:
            symbols = ir.SymbolTable(self.module)
            numbered = (f"{name}_{index}" for index in itertools.count())
            name = next(each for each in itertools.chain([name], numbered) if each not in symbols)
            attributes = {"sym_name": ir.StringAttr.get(name), "mesh": mesh_attribute(mesh)}
            ir_editing.create_before(ir_editing.functions_of(self.module)[0], ops.MESH, [], [], attributes)
            self.declared[mesh] = mesh._replace(name=name)
        return self.declared[mesh]

    def locate(self, given: GspmdSharding) -> tuple[Mesh, Layout]:
        if given.grid is None:
            return self.meshes[0], ()
        if id(given) not in self.layouts:
            fits = ((mesh, layout_on(mesh, given.grid)) for mesh in self.meshes)
            self.layouts[id(given)] = next((mesh, layout) for mesh, layout in fits if layout is not None)
        return self.layouts[id(given)]

    def sharding_of(self, given: GspmdSharding, type: ir.Type, open_dims: Collection[int] = ()) -> Sharding | None:
        """In manual mode, that of the local value."""
        if given.is_unknown or (given.is_manual and given.grid is None):
            return None
        if isinstance(type, ir.TupleType):
            raise ShardfoldError(f"tuples are not supported: {type}")
        if given.device is not None:
            return Sharding(self.declare(Mesh(None, (), (given.device,)), f"single_device_{given.device}"), ())
        rank = ValueType(type).rank
        if given.named:
            sharding = given.named.sharding.replace(mesh=self.declared[given.named.sharding.mesh])
        else:
            mesh, layout = self.locate(given)
            sharding = Sharding.of_layout(mesh, layout[: len(layout) - given.is_manual])
        dims = sharding.dims if sharding.dims or given.grid is not None else (Dim((), True),) * rank
        if len(dims) != rank:
            raise ShardfoldError(f"a GSPMD sharding has {len(dims)} dimensions, but {type} has {rank}")
        return sharding.replace(dims=[Dim(dim.axes, dim.closed and at not in open_dims) for at, dim in enumerate(dims)])

    def manual_axes_of(self, given: GspmdSharding) -> tuple[str, ...]:
        if given.named:
            return given.named.manual_axes
        if not given.is_manual or given.grid is None:
            return ()
        mesh, layout = self.locate(given)
        return tuple(axis.name for axis in mesh.in_order(layout[-1]))

    def given_in(self, attributes: Any, count: int) -> list[GspmdSharding]:
        found = self.parsed[attributes[HLO_SHARDING]] if HLO_SHARDING in attributes else []
        if len(found) > 1 and len(found) != count:
            raise ShardfoldError(f"a tuple of {len(found)} GSPMD shardings stands on {count} values")
        return found if len(found) == count else (found or [GspmdSharding(is_unknown=True)]) * count

    def given_for(self, value: Any) -> GspmdSharding:
        if not isinstance(value, ir.OpResult):
            return self.on_arguments.get(value, GspmdSharding(is_unknown=True))
        source = value.owner.operation
        return self.given_in(source.attributes, len(source.results))[value.result_number]

    def value_sharding(self, value: Any) -> Sharding | None:
        config = value.owner.attributes.get("backend_config") if isinstance(value, ir.OpResult) else None
        listed = re.search(r"unspecified_dims=\[([\d, ]*)\]", str(config)) if config is not None else None
        open_dims = list(map(int, re.findall(r"\d+", listed[1]))) if listed else []
        return self.sharding_of(self.given_for(value), value.type, open_dims)

    def join_group(self, given: GspmdSharding, value: Any, before: Any) -> None:
        """`shard_like` only wishes for what `shard_as` demands, and a group grants both."""
        if given.group:
            number = self.groups.setdefault((given.group, ValueType(value.type).shape), len(self.groups))
            group_id = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), self.first_group + number)
            ir_editing.create_before(before, ops.GROUP, [value], [], {"group_id": group_id})

    def convert_boundary(self, function: Any) -> None:
        function_type = function.attributes["function_type"].value
        boundary = ir_editing.boundary_of(function)
        for key, types in zip(BOUNDARY_KEYS, (function_type.inputs, function_type.results)):
            for index, (entry, type) in enumerate(zip(boundary[key], types)):
                (given,) = self.given_in(entry, 1)
                entry.pop(HLO_SHARDING, None)
                if sharding := self.sharding_of(given, type):
                    entry.setdefault(SHARDING, sharding_attribute(sharding))
                for body in list(function.regions[0])[:1]:
                    if key == "arg_attrs":
                        self.on_arguments[body.arguments[index]] = given
                        self.join_group(given, body.arguments[index], body.operations[0])
                    elif given.group:
                        last = body.operations[len(body.operations) - 1]
                        self.join_group(given, last.operands[index], last)
        ir_editing.set_boundary(function, boundary)

    def border_of(self, op: Any) -> Border | None:
        target = target_of(op)
        takes_one = target in (*_CONSTRAINTS, ENTER_MANUAL, LEAVE_MANUAL)
        if takes_one and (len(op.operands), len(op.results)) != (1, 1):
            raise ShardfoldError(f"@{target} takes one operand and gives one result")
        if target not in _BORDERS:
            return None
        if len(op.operands) != len(op.results) or not op.results:
            raise ShardfoldError(f"@{target} gives one result for each operand")
        # Each side's sharding is on the op that defines its value.
        outer, inner = (op.operands, op.results) if target in _ENTRIES else (op.results, op.operands)
        shardings = list(filter(None, map(self.value_sharding, outer)))
        if len(shardings) != len(outer):
            raise ShardfoldError(f"@{target} needs an {HLO_SHARDING} on its global value")
        manual = self.manual_axes_of(self.given_for(inner[0])) or [axis.name for axis in shardings[0].mesh.axes]
        enclosing = self.manual_axes_of(self.given_for(outer[0]))
        own = tuple(name for name in manual if name not in enclosing)
        return Border(target in _ENTRIES, list(map(sharding_attribute, shardings)), own)

    def convert_op(self, op: Any) -> None:
        shardings = list(map(self.value_sharding, op.results))
        for result in op.results:
            if (given := self.given_for(result)).group:
                self.join_group(given, result, op)
                op.move_before(next(iter(result.uses)).owner)  # the newest use, which is the group
        if target_of(op) in _CONSTRAINTS:
            users = {target_of(use.owner.operation) for use in op.result.uses}
            # Such a one only holds the sharding of the border behind it.
            is_holder = users == {GLOBAL_TO_LOCAL} and bool(op.attributes.get("has_side_effect"))
            if shardings[0] and not is_holder:
                ir_editing.respell(op, ops.CONSTRAINT, {"sharding": sharding_attribute(shardings[0])})
            else:
                ir_editing.replace_op(op, list(op.operands))
            return
        if not op.results:  # such an op can only name its device
            placed = [each for each in self.parsed[op.attributes[HLO_SHARDING]] if each.device is not None]
            shardings = [self.sharding_of(each, ir.NoneType.get()) for each in placed[:1]]
        del op.attributes[HLO_SHARDING]
        mesh = next((sharding.mesh for sharding in shardings if sharding), None)
        if mesh and SHARDING not in op.attributes:  # beside an `sdy` sharding, the other is a copy
            op.attributes[SHARDING] = per_value_attribute(
                sharding or Sharding.empty(mesh, ValueType(op.results[index].type).rank)
                for index, sharding in enumerate(shardings)
            )
