"""Converts meshes, shardings and rules to and from `sdy` attributes. Needs a current MLIR context."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.bindings import ir, sdy
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.factors import Factor, Kind, Rule
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Dim, Layout, Sharding

SHARDING = "sdy.sharding"
SHARDING_RULE = "sdy.sharding_rule"
_AXIS_LIST = re.compile(r'\{(?:"(?:[^"\\]|\\.)*"|[^"}])*\}')


class UnreadableAttribute(str):
    """The text of an attribute that the bindings refuse to hand over, such as a complex constant."""


def attributes_of(op: ir.Operation) -> dict[str, Any]:
    # Not `items()`, with which jaxlib 0.10.2 aborts on an unreadable attribute.
    attributes: Any = op.attributes
    found = {}
    for index, key in enumerate(attributes.keys()):
        try:
            found[key] = attributes[key]
        except TypeError:
            found[key] = UnreadableAttribute(repr(attributes[index]).removeprefix(f"NamedAttribute({key}=")[:-1])
    return found


def read_mesh(attribute: ir.Attribute, name: str | None = None) -> Mesh:
    mesh = sdy.MeshAttr(attribute)
    axes = map(sdy.MeshAxisAttr, mesh.axes)
    return Mesh.of_sizes(name, ((axis.name, axis.size) for axis in axes), mesh.device_ids)


def mesh_attribute(mesh: Mesh) -> Any:
    return sdy.MeshAttr.get([sdy.MeshAxisAttr.get(axis.name, axis.size) for axis in mesh.axes], mesh.device_ids)


def stablehlo_mesh_attribute(mesh: Mesh) -> ir.Attribute:
    """The copy of a mesh that StableHLO's own collectives read."""
    i64 = ir.IntegerType.get_signless(64)
    axes = [
        ir.DictAttr.get({"name": ir.StringAttr.get(axis.name), "size": ir.IntegerAttr.get(i64, axis.size)})
        for axis in mesh.axes
    ]
    entries: dict[str, ir.Attribute] = {"axes": ir.ArrayAttr.get(axes)}
    if ids := list(mesh.device_ids):
        entries["device_ids"] = ir.Attribute.parse(f"dense<{ids}> : tensor<{len(ids)}xi64>")
    return ir.DictAttr.get(entries)


def read_sharding(attribute: ir.Attribute, meshes: Mapping[str, Mesh]) -> Sharding:
    sharding = sdy.TensorShardingAttr(attribute)
    reference = sharding.mesh_or_ref
    mesh = meshes.get(reference.value) if isinstance(reference, ir.FlatSymbolRefAttr) else read_mesh(reference)
    if mesh is None:
        raise ShardfoldError(f"unknown mesh {reference}")

    def read_axis(entry: ir.Attribute) -> Axis:
        axis = sdy.AxisRefAttr(entry)
        whole = mesh.axis(axis.name)
        if whole is None:
            raise ShardfoldError(f'axis "{axis.name}" is not in mesh {reference}, which has {mesh}')
        if axis.sub_axis_info is None:
            return whole
        part = sdy.SubAxisInfoAttr(axis.sub_axis_info)
        return Axis(whole.name, part.pre_size, part.size, whole.size)

    dims = [
        Dim(tuple(map(read_axis, dim.axes)), dim.is_closed, dim.priority)
        for dim in map(sdy.DimensionShardingAttr, sharding.dimension_shardings)
    ]
    replicated = tuple(map(read_axis, sharding.replicated_axes))
    unreduced = tuple(map(read_axis, sharding.unreduced_axes))
    # jaxlib 0.10.2 knows sums only.
    reduction = int(getattr(sharding, "reduction_op", 0)) if unreduced else 0
    return Sharding(mesh, dims, replicated, unreduced, reduction)


def sharding_attributes_in(attribute: ir.Attribute) -> list[ir.Attribute]:
    """The entries of a per-value sharding, or a lone sharding as a list of one."""
    if sdy.TensorShardingPerValueAttr.isinstance(attribute):
        return list(sdy.TensorShardingPerValueAttr(attribute).shardings)
    if sdy.TensorShardingAttr.isinstance(attribute):
        return [attribute]
    raise ShardfoldError(f"expected a sharding, but found {attribute}")


def axis_attribute(axis: Axis) -> Any:
    return sdy.AxisRefAttr.get(axis.name, None if axis.is_whole else sdy.SubAxisInfoAttr.get(axis.pre_size, axis.size))


def read_axis_lists(attribute: ir.Attribute, mesh: Mesh) -> Layout:
    """Each `{...}` in a collective's attribute, for which the bindings have no class."""
    lists = ", ".join(_AXIS_LIST.findall(str(attribute)))
    return read_sharding(ir.Attribute.parse(f"#sdy.sharding<@mesh, [{lists}]>"), {"mesh": mesh}).layout


def axis_text(axis: Axis) -> str:
    """For an attribute that only MLIR's parser can build: its own printer escapes the name."""
    return str(axis_attribute(axis)).removeprefix("#sdy<axis_ref").removesuffix(">")


def axis_list_text(axes: Axes) -> str:
    return "{" + ", ".join(map(axis_text, axes)) + "}"


def sharding_attribute(sharding: Sharding) -> Any:
    def listed(axes: Iterable[Axis]) -> list[ir.Attribute]:
        return list(map(axis_attribute, axes))

    mesh = sharding.mesh
    return sdy.TensorShardingAttr.get(
        mesh_attribute(mesh) if mesh.name is None else mesh.name,
        [sdy.DimensionShardingAttr.get(listed(dim.axes), dim.closed, dim.priority) for dim in sharding.dims],
        listed(sharding.replicated),
        listed(sharding.unreduced),
        *([sharding.reduction] if sharding.reduction else []),
    )


def per_value_attribute(shardings: Iterable[Sharding]) -> Any:
    return sdy.TensorShardingPerValueAttr.get(list(map(sharding_attribute, shardings)))


def read_manual_axes(attribute: ir.Attribute) -> tuple[str, ...]:
    axes = sdy.ManualAxesAttr(attribute)
    return tuple(axes[index] for index in range(len(axes)))


def manual_axes_attribute(names: Iterable[str]) -> Any:
    return sdy.ManualAxesAttr.get([ir.StringAttr.get(name) for name in names])


def read_rule(attribute: ir.Attribute) -> Rule:
    rule = sdy.OpShardingRuleAttr(attribute)
    kinds = {
        **dict.fromkeys(rule.reduction_factors, Kind.REDUCTION),
        **dict.fromkeys(rule.need_replication_factors, Kind.NEED_REPLICATION),
        **dict.fromkeys(rule.permutation_factors, Kind.PERMUTATION),
    }
    factors = tuple(
        Factor(size, kinds.get(index, Kind.PASS_THROUGH), index in rule.blocked_propagation_factors)
        for index, size in enumerate(rule.factor_sizes)
    )
    mappings = tuple(
        tuple(tuple(sdy.DimMappingAttr(dim).factor_indices) for dim in sdy.TensorMappingAttr(tensor).dim_mappings)
        for tensor in (*rule.operand_mappings, *rule.result_mappings)
    )
    return Rule(factors, mappings, len(rule.operand_mappings), rule.is_custom)


def rule_attribute(rule: Rule) -> Any:
    def of_kind(kind: Kind) -> list[int]:
        return [index for index, factor in enumerate(rule.factors) if factor.kind == kind]

    tensors = [sdy.TensorMappingAttr.get(list(map(sdy.DimMappingAttr.get, mapping))) for mapping in rule.mappings]
    return sdy.OpShardingRuleAttr.get(
        [factor.size for factor in rule.factors],
        tensors[: rule.operand_count],
        tensors[rule.operand_count :],
        of_kind(Kind.REDUCTION),
        of_kind(Kind.NEED_REPLICATION),
        of_kind(Kind.PERMUTATION),
        [index for index, factor in enumerate(rule.factors) if factor.blocked],
        rule.custom,
    )
