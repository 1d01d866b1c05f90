"""Reads GShard's and GSPMD's annotations, as PyTorch/XLA and older JAX write them."""

import itertools
import re
from collections.abc import Collection
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, mesh_attribute, per_value_attribute, sharding_attribute
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd import ENTER_MANUAL, HLO_SHARDING, LEAVE_MANUAL, SHARDING_CALL
from shardfold.dialect.gspmd.text import Placement, parse_placements
from shardfold.dialect.gspmd.tilings import derive_meshes, layout_on
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Dim, Layout, Sharding
from shardfold.dialect.value_type import ValueType
from shardfold.passes.forms.reading.manual_regions import Border, enclose_manual_regions
from shardfold.passes.graph import ir_editing
from shardfold.passes.graph.ir_editing import BOUNDARY_KEYS, located_at, target_of
from shardfold.passes.graph.limits import MAX_DEVICES

_MODULE_COPIES = ("mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding")


def import_gspmd(module: ir.Operation) -> None:
    functions = ir_editing.functions_of(module)
    annotated = [
        op
        for function in functions
        for op in ir_editing.nested_ops(function)
        if HLO_SHARDING in op.attributes or target_of(op) in (SHARDING_CALL, ENTER_MANUAL, LEAVE_MANUAL)
    ]
    holders = [(op, op.attributes) for op in annotated]
    holders += [(each, entry) for each in functions for key in BOUNDARY_KEYS for entry in each.attributes.get(key, ())]
    importer = _Importer(module, holders)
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
    def __init__(self, module: Any, holders: list[tuple[Any, Any]]) -> None:
        self.module = module
        self.placements: dict[ir.Attribute, list[Placement]] = {}
        self.layouts: dict[int, tuple[Mesh, Layout]] = {}
        self.declared: dict[Mesh, Mesh] = {}
        self.argument_shardings: dict[Any, Sharding | None] = {}
        grids = []
        for op, attributes in holders:
            if HLO_SHARDING in attributes and (text := attributes[HLO_SHARDING]) not in self.placements:
                with located_at(op):
                    if not isinstance(text, ir.StringAttr):
                        raise ShardfoldError(f"{HLO_SHARDING} must be a string, not {text}")
                    self.placements[text] = parse_placements(text.value_bytes, MAX_DEVICES)
                    grids += [each.grid for each in self.placements[text] if each.grid is not None]
                    if len(counts := sorted({grid.size for grid in grids})) > 1:
                        raise ShardfoldError(f"some shardings are for {counts[0]} devices, and some for {counts[1]}")
        stated = module.attributes.get("mhlo.num_partitions")
        count = grids[0].size if grids else max(1, stated.value) if isinstance(stated, ir.IntegerAttr) else 1
        self.meshes = [
            mesh for mesh in ir_editing.meshes_of(module).values() if mesh.axes and mesh.device_count == count
        ]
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

    def locate(self, placement: Placement) -> tuple[Mesh, Layout]:
        if placement.grid is None:
            return self.meshes[0], ()
        if id(placement) not in self.layouts:
            fits = ((mesh, layout_on(mesh, placement.grid)) for mesh in self.meshes)
            self.layouts[id(placement)] = next((mesh, layout) for mesh, layout in fits if layout is not None)
        return self.layouts[id(placement)]

    def sharding_of(self, placement: Placement, type: ir.Type, open_dims: Collection[int] = ()) -> Sharding | None:
        """In manual mode, that of the local value."""
        if placement.is_unknown or (placement.is_manual and placement.grid is None):
            return None
        if isinstance(type, ir.TupleType):
            raise ShardfoldError(f"tuples are not supported: {type}")
        if placement.device is not None:
            return Sharding(self.declare(Mesh(None, (), (placement.device,)), f"single_device_{placement.device}"), ())
        rank = ValueType(type).rank
        mesh, layout = self.locate(placement)
        layout = ((),) * rank if placement.grid is None else layout[: len(layout) - placement.is_manual]
        if len(layout) != rank:
            raise ShardfoldError(f"a GSPMD sharding has {len(layout)} dimensions, but {type} has {rank}")
        return Sharding(mesh, [Dim(axes, dim not in open_dims) for dim, axes in enumerate(layout)])

    def placements_of(self, attributes: Any, count: int) -> list[Placement]:
        found = self.placements[attributes[HLO_SHARDING]] if HLO_SHARDING in attributes else []
        if len(found) > 1 and len(found) != count:
            raise ShardfoldError(f"a tuple of {len(found)} GSPMD shardings stands on {count} values")
        return found if len(found) == count else (found or [Placement(is_unknown=True)]) * count

    def result_shardings(self, op: Any) -> list[Sharding | None]:
        config = op.attributes.get("backend_config")
        listed = re.search(r"unspecified_dims=\[([\d, ]*)\]", str(config)) if config is not None else None
        open_dims = list(map(int, re.findall(r"\d+", listed[1]))) if listed else []
        placements = self.placements_of(op.attributes, len(op.results))
        return [self.sharding_of(each, result.type, open_dims) for each, result in zip(placements, op.results)]

    def convert_boundary(self, function: Any) -> None:
        function_type = function.attributes["function_type"].value
        arguments = [argument for block in function.regions[0] for argument in block.arguments]
        boundary = ir_editing.boundary_of(function)
        sides = zip(boundary.values(), (function_type.inputs, function_type.results), (arguments, []))
        for entries, types, values in sides:
            shardings = [self.sharding_of(self.placements_of(entry, 1)[0], type) for entry, type in zip(entries, types)]
            self.argument_shardings.update(zip(values, shardings))
            for entry, sharding in zip(entries, shardings):
                entry.pop(HLO_SHARDING, None)
                if sharding:
                    entry[SHARDING] = sharding_attribute(sharding)
        ir_editing.set_boundary(function, boundary)

    def border_of(self, op: Any) -> Border | None:
        target = target_of(op)
        if target not in (SHARDING_CALL, ENTER_MANUAL, LEAVE_MANUAL):
            return None
        if (len(op.operands), len(op.results)) != (1, 1):
            raise ShardfoldError(f"@{target} takes one operand and gives one result")
        if target == SHARDING_CALL:
            return None
        # Each side's sharding is on the op that defines its value.
        outer, inner = (op.operands[0], op.result) if target == ENTER_MANUAL else (op.result, op.operands[0])
        if isinstance(outer, ir.OpResult):
            sharding = self.result_shardings(outer.owner.operation)[outer.result_number]
        else:
            sharding = self.argument_shardings.get(outer)
        if sharding is None:
            raise ShardfoldError(f"@{target} needs an {HLO_SHARDING} on its global value")
        manual = sharding.mesh.axes
        if isinstance(inner, ir.OpResult):
            source = inner.owner.operation
            placement = self.placements_of(source.attributes, len(source.results))[inner.result_number]
            if placement.is_manual and placement.grid is not None:
                mesh, layout = self.locate(placement)
                manual = mesh.in_order(layout[-1])
        return Border(target == ENTER_MANUAL, [sharding_attribute(sharding)], tuple(axis.name for axis in manual))

    def convert_op(self, op: Any) -> None:
        shardings = self.result_shardings(op)
        if target_of(op) == SHARDING_CALL:
            if shardings[0]:
                ir_editing.respell(op, ops.CONSTRAINT, {"sharding": sharding_attribute(shardings[0])})
            else:
                ir_editing.replace_op(op, list(op.operands))
            return
        if not op.results:  # such an op can only name its device
            placed = [each for each in self.placements[op.attributes[HLO_SHARDING]] if each.device is not None]
            shardings = [self.sharding_of(each, ir.NoneType.get()) for each in placed[:1]]
        del op.attributes[HLO_SHARDING]
        if mesh := next((sharding.mesh for sharding in shardings if sharding), None):
            op.attributes[SHARDING] = per_value_attribute(
                sharding or Sharding.empty(mesh, ValueType(op.results[index].type).rank)
                for index, sharding in enumerate(shardings)
            )
