"""The `gspmd` form: `mhlo.sharding` attributes, `@Sharding` calls, and calls that enter and leave manual mode."""

import itertools
from collections.abc import Sequence
from typing import Any

from shardfold.dialect import attributes as sdy_attributes
from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, SHARDING_RULE, attributes_of
from shardfold.dialect.bindings import ir, stablehlo
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd import ENTER_MANUAL, HLO_SHARDING, LEAVE_MANUAL, SHARDING_CALL
from shardfold.dialect.gspmd.text import print_shardings
from shardfold.dialect.gspmd.tilings import device_groups
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph import ir_editing
from shardfold.passes.graph.ir_editing import located_at
from shardfold.passes.graph.reader import top_level_ops

_ManualAxes = frozenset[str]


def to_gspmd_form(module: ir.Operation) -> None:
    """Takes a module in the `xla` form."""
    with module.context, module.location:
        exporter = _Exporter(module)
        # Public ones first: a callee is in manual mode if its caller is.
        for name in sorted(exporter.functions, key=exporter.is_private):
            exporter.export_from(name)
        counts = [mesh.device_count for mesh in exporter.meshes.values()]
        if counts and "mhlo.num_partitions" not in module.attributes:
            module.attributes["mhlo.num_partitions"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), max(counts))
        for op in top_level_ops(module):
            if op.name == ops.MESH:
                op.erase()


def _hoist_body(op: Any) -> Any:
    """Moves a computation's ops in front of it, and gives the values that it returns."""
    *moved, terminator = list(op.regions[0].blocks[0])
    for view in moved:
        view.move_before(op)
    return terminator.operands


class _Exporter:
    def __init__(self, module: ir.Operation) -> None:
        self.meshes = ir_editing.meshes_of(module)
        self.functions = {op.attributes["sym_name"].value: op for op in ir_editing.functions_of(module)}
        self.modes: dict[str, _ManualAxes] = {}
        self.pending: list[str] = []
        self.shardings: dict[ir.Attribute, list[Sharding]] = {}
        self.texts: dict[tuple[object, ...], ir.Attribute] = {}

    def is_private(self, name: str) -> bool:
        return str(self.functions[name].attributes.get("sym_visibility")) == '"private"'

    def export_from(self, root: str) -> None:
        self.reach(root, frozenset())
        while self.pending:
            name = self.pending.pop()
            function = self.functions[name]
            with located_at(function):
                self.export_boundary(function)
            self.export_regions(function, self.modes[name])

    def reach(self, name: str, manual: _ManualAxes) -> None:
        if name not in self.modes:
            self.modes[name] = manual
            self.pending.append(name)

    def read(self, attribute: ir.Attribute) -> list[Sharding]:
        if attribute not in self.shardings:
            entries = sdy_attributes.sharding_attributes_in(attribute)
            self.shardings[attribute] = [sdy_attributes.read_sharding(entry, self.meshes) for entry in entries]
        return self.shardings[attribute]

    def text(self, shardings: Sequence[Sharding], manual: _ManualAxes = frozenset()) -> ir.Attribute:
        key = (*shardings, manual)
        if key not in self.texts:
            self.texts[key] = ir.StringAttr.get(print_shardings(shardings, manual))
        return self.texts[key]

    def export_boundary(self, function: Any) -> None:
        boundary = ir_editing.boundary_of(function)
        for block in function.regions[0]:
            terminator = block.operations[len(block.operations) - 1]
            for index, (entry, value) in enumerate(zip(boundary["res_attrs"], terminator.operands)):
                # Where GSPMD may choose result shardings, it takes a replicated one for none at all.
                if SHARDING in entry and ValueType(value.type).rank and self.read(entry[SHARDING])[0].is_empty:
                    (sharding,) = self.read(entry[SHARDING])
                    pinned = self.call(terminator, SHARDING_CALL, value, value.type, sharding, frozenset())
                    terminator.operands[index] = pinned
        for entry in itertools.chain(*boundary.values()):
            if SHARDING in entry:
                entry[HLO_SHARDING] = self.text(self.read(entry.pop(SHARDING)))
        ir_editing.set_boundary(function, boundary)

    def export_regions(self, parent: Any, manual: _ManualAxes) -> None:
        for op in [view.operation for region in parent.regions for block in region for view in block]:
            with located_at(op):
                self.export_op(op, manual)

    def export_op(self, op: Any, manual: _ManualAxes) -> None:
        name, attributes = op.name, op.attributes
        if name == ops.CONSTRAINT:
            (sharding,) = self.read(attributes["sharding"])
            ir_editing.replace_op(op, [self.call(op, SHARDING_CALL, op.operands[0], op.result.type, sharding, manual)])
        elif name == ops.MANUAL_COMPUTATION:
            self.export_manual_computation(op, manual)
        elif name == ops.NAMED_COMPUTATION:
            self.inline_named_computation(op, manual)
        elif name in (ops.BARRIER, ops.GROUP):
            ir_editing.replace_op(op, list(op.operands))
        elif name == ops.SDY_CONSTANT:
            ir_editing.respell(op, ops.CONSTANT, attributes_of(op))
        elif name.startswith("sdy.") and name not in ops.TERMINATORS:
            raise ShardfoldError(f"the gspmd form cannot express '{name}'")
        else:
            if SHARDING in attributes:
                attributes[HLO_SHARDING] = self.text(self.read(attributes[SHARDING]), manual)
            for key in (SHARDING, SHARDING_RULE):
                if key in attributes:
                    del attributes[key]
            for key in ("callee", "decomposition"):
                if isinstance(callee := attributes.get(key), ir.FlatSymbolRefAttr) and callee.value in self.functions:
                    self.reach(callee.value, manual)
            if "replica_groups" in attributes:
                attributes["replica_groups"] = self.listed_groups(attributes["replica_groups"])
            self.export_regions(op, manual)

    def listed_groups(self, groups: Any) -> Any:
        """A collective may name mesh axes instead of listing devices, but this form has no mesh."""
        if isinstance(groups, ir.DenseElementsAttr):
            return groups
        named = stablehlo.ReplicaGroupMeshAxesAttr(groups)
        mesh = self.meshes.get(named.mesh.value) if isinstance(named.mesh, ir.FlatSymbolRefAttr) else None
        if mesh is None:
            return groups
        axes = []
        for reference in map(stablehlo.AxisRefAttr, named.axes):
            if (whole := mesh.axis(reference.name)) is None:
                raise ShardfoldError(f'axis "{reference.name}" is not in mesh @{mesh.name}, which has {mesh}')
            part = reference.sub_axis_info and stablehlo.SubAxisInfoAttr(reference.sub_axis_info)
            axes.append(whole._replace(pre_size=part.pre_size, size=part.size) if part else whole)
        return ir.DenseElementsAttr.get(device_groups(mesh, tuple(axes)))

    def export_manual_computation(self, op: Any, outer: _ManualAxes) -> None:
        inner = outer.union(sdy_attributes.read_manual_axes(op.attributes["manual_axes"]))
        self.export_regions(op, inner)
        body = op.regions[0].blocks[0]
        for value, argument, sharding in zip(op.operands, body.arguments, self.read(op.attributes["in_shardings"])):
            whole = self.call(op, SHARDING_CALL, value, value.type, sharding, outer)
            argument.replace_all_uses_with(
                self.call(op, ENTER_MANUAL, whole, argument.type, sharding.local(inner), inner)
            )
        results = []
        for value, result, sharding in zip(_hoist_body(op), op.results, self.read(op.attributes["out_shardings"])):
            local = self.call(op, SHARDING_CALL, value, value.type, sharding.local(inner), inner)
            results.append(self.call(op, LEAVE_MANUAL, local, result.type, sharding, outer))
        ir_editing.replace_op(op, results)

    def inline_named_computation(self, op: Any, manual: _ManualAxes) -> None:
        def constrained(values: Any, key: str) -> list[Any]:
            if key not in op.attributes:
                return list(values)
            pairs = zip(values, self.read(op.attributes[key]))
            return [self.call(op, SHARDING_CALL, value, value.type, sharding, manual) for value, sharding in pairs]

        self.export_regions(op, manual)
        for argument, value in zip(op.regions[0].blocks[0].arguments, constrained(op.operands, "in_shardings")):
            argument.replace_all_uses_with(value)
        ir_editing.replace_op(op, constrained(_hoist_body(op), "out_shardings"))

    def call(self, anchor: Any, target: str, value: Any, type: Any, sharding: Sharding, manual: _ManualAxes) -> Any:
        attributes = {"call_target_name": ir.StringAttr.get(target), HLO_SHARDING: self.text([sharding], manual)}
        open_dims = [str(index) for index, dim in enumerate(sharding.dims) if not dim.closed]
        if open_dims and len(manual) < len(sharding.mesh.axes):
            attributes["backend_config"] = ir.StringAttr.get(f"unspecified_dims=[{','.join(open_dims)}]")
        return ir_editing.create_before(anchor, ops.CUSTOM_CALL, [value], [type], attributes).result
