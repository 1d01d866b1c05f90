"""The `local` form: one device's program, which says in plain attributes how its inputs and outputs are split.

Put inside a manual computation, it is a program that XLA can run.
"""

import itertools
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import (
    SHARDING,
    manual_axes_attribute,
    mesh_attribute,
    per_value_attribute,
    sharding_attribute,
)
from shardfold.dialect.axes import Axes, Axis, total_size
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Dim, Sharding
from shardfold.passes.graph.ir_editing import BOUNDARY_KEYS, boundary_of, functions_of, meshes_of, set_boundary
from shardfold.passes.graph.reader import top_level_ops

MESH, DEVICE_ORDER = "shardfold.mesh", "shardfold.device_order"
SPLIT, PARTIAL = "shardfold.split", "shardfold.partial"
_REDUCTIONS = ("sum", "max", "min")


def _attribute(data: Any) -> ir.Attribute:
    if isinstance(data, str):
        return ir.StringAttr.get(data)
    if isinstance(data, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), data)
    return ir.ArrayAttr.get(list(map(_attribute, data)))


def _data(attribute: Any) -> Any:
    return list(map(_data, attribute)) if isinstance(attribute, ir.ArrayAttr) else attribute.value


def _spelled(axes: Axes) -> list[object]:
    return [axis.name if axis.is_whole else axis[:3] for axis in axes]


def split_attributes(sharding: Sharding) -> dict[str, ir.Attribute]:
    attributes = {SPLIT: _attribute(map(_spelled, sharding.layout))}
    if sharding.unreduced:
        attributes[PARTIAL] = _attribute([_REDUCTIONS[sharding.reduction], _spelled(sharding.unreduced)])
    return attributes


def declare_local(module: ir.Operation, mesh: Mesh) -> None:
    module.attributes[MESH] = _attribute((axis.name, axis.size) for axis in mesh.axes)
    if mesh.device_ids:
        module.attributes[DEVICE_ORDER] = _attribute(mesh.device_ids)
    module.attributes["mhlo.num_partitions"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), mesh.device_count)


def drop_meshes(module: ir.Operation) -> None:
    for op in top_level_ops(module):
        if op.name == ops.MESH:
            op.erase()


def is_local(module: ir.Operation) -> bool:
    return MESH in module.attributes


def wrap_local(module: ir.Operation) -> None:
    """Gives each program its whole inputs and outputs back, and makes its body a manual computation."""
    try:
        order = _data(module.attributes[DEVICE_ORDER]) if DEVICE_ORDER in module.attributes else ()
        mesh = _declared(module, Mesh.of_sizes(None, _data(module.attributes[MESH]), order))
        for function in functions_of(module):
            if SPLIT in function.attributes:
                del function.attributes[SPLIT]
                _wrap(function, mesh)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        message = f"the attributes {MESH} and {SPLIT} are not as `shardfold partition` wrote them"
        raise ShardfoldError(message, module.location) from None
    for key in {MESH, DEVICE_ORDER}.intersection(module.attributes):
        del module.attributes[key]


def _declared(module: ir.Operation, mesh: Mesh) -> Mesh:
    if same := [each for each in meshes_of(module).values() if each.contents == mesh.contents]:
        return same[0]
    symbols = ir.SymbolTable(module)
    name = next(each for count in itertools.count() if (each := "mesh" + "_" * count) not in symbols)
    attributes = {"sym_name": ir.StringAttr.get(name), "mesh": mesh_attribute(mesh)}
    ir.Operation.create(
        ops.MESH, attributes=attributes, ip=ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0])
    )
    return mesh._replace(name=name)


def _sharding_of(entry: dict[str, Any], mesh: Mesh) -> Sharding:
    wholes = {axis.name: axis for axis in mesh.axes}

    def axes(spelled: list[Any]) -> Axes:
        return tuple(wholes[a] if isinstance(a, str) else Axis(a[0], a[1], a[2], wholes[a[0]].size) for a in spelled)

    reduction, partial = _data(entry.pop(PARTIAL)) if PARTIAL in entry else ("sum", [])
    dims = [Dim(axes(each), True) for each in _data(entry.pop(SPLIT))]
    return Sharding(mesh, dims, (), axes(partial), _REDUCTIONS.index(reduction))


def _whole(type: Any, sharding: Sharding) -> ir.Type:
    if sharding.is_empty:
        return type  # type: ignore[no-any-return]
    shape = [size * total_size(axes) for size, axes in zip(type.shape, sharding.layout, strict=True)]
    return ir.RankedTensorType.get(shape, type.element_type)


def _wrap(function: Any, mesh: Mesh) -> None:
    boundary, local = boundary_of(function), function.attributes["function_type"].value
    ins, outs = ([_sharding_of(entry, mesh) for entry in boundary[key]] for key in BOUNDARY_KEYS)
    inputs, results = list(map(_whole, local.inputs, ins)), list(map(_whole, local.results, outs))
    for key, shardings, types in zip(BOUNDARY_KEYS, (ins, outs), (inputs, results)):
        for entry, sharding, type in zip(boundary[key], shardings, types):
            if isinstance(type, ir.RankedTensorType):
                entry.setdefault(SHARDING, sharding_attribute(sharding))
    set_boundary(function, boundary)
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
    body = function.regions[0].blocks[0]
    entry_block = function.regions[0].blocks.append(
        *inputs, arg_locs=[argument.location for argument in body.arguments]
    )
    attributes = {
        "in_shardings": per_value_attribute(ins),
        "out_shardings": per_value_attribute(outs),
        "manual_axes": manual_axes_attribute(axis.name for axis in mesh.axes),
    }
    with ir.InsertionPoint(entry_block), function.location:
        manual = ir.Operation.create(
            ops.MANUAL_COMPUTATION, results, list(entry_block.arguments), attributes, regions=1
        )
        ir.Operation.create(ops.RETURN, operands=list(manual.results))
    body.append_to(manual.regions[0])
    terminator = body.operations[len(body.operations) - 1].operation
    ir.Operation.create(
        "sdy.return", operands=list(terminator.operands), loc=terminator.location, ip=ir.InsertionPoint(terminator)
    )
    terminator.erase()
