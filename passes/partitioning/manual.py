"""The collectives that a program spells out itself, inside manual computations."""

import math
from typing import Any

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.bindings import ir, stablehlo
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.signature import Signature
from shardfold.passes.partitioning.collectives import CollectiveKind

WRITTEN_COLLECTIVES = {
    "stablehlo.all_gather": CollectiveKind.ALL_GATHER,
    "stablehlo.all_reduce": CollectiveKind.ALL_REDUCE,
    "stablehlo.all_to_all": CollectiveKind.ALL_TO_ALL,
    "stablehlo.reduce_scatter": CollectiveKind.REDUCE_SCATTER,
    "stablehlo.collective_permute": CollectiveKind.PERMUTE,
    "stablehlo.collective_broadcast": CollectiveKind.PERMUTE,
}


def group_axes(signature: Signature, mesh: Mesh) -> Axes:
    """The axes along which the devices of one of the op's groups differ."""
    groups: Any = signature.attributes.get("replica_groups", signature.attributes.get("source_target_pairs"))
    if groups is not None and not isinstance(groups, ir.DenseIntElementsAttr):
        return tuple(_named_axis(stablehlo.AxisRefAttr(axis), mesh) for axis in _listed_axes(groups))
    if groups is None or not len(groups):
        return mesh.axes
    places = {device: place for place, device in enumerate(mesh.device_ids)}
    members = [places.get(groups[index], groups[index]) for index in range(ir.ShapedType(groups.type).shape[-1])]
    axes, stride, unexplained = [], mesh.device_count, len(members)
    for axis in mesh.axes:
        stride //= axis.size
        size = math.gcd(len({member // stride % axis.size for member in members}), unexplained)
        if size > 1:
            axes.append(axis.minor(size) if axis.size % size == 0 else axis)
            unexplained //= size
    return tuple(axes)


def _listed_axes(groups: ir.Attribute) -> Any:
    return stablehlo.ReplicaGroupMeshAxesAttr(groups).axes


def _named_axis(reference: Any, mesh: Mesh) -> Axis:
    whole = mesh.axis(reference.name) or Axis.whole(reference.name, 1)
    part = reference.sub_axis_info and stablehlo.SubAxisInfoAttr(reference.sub_axis_info)
    return Axis(whole.name, part.pre_size, part.size, whole.size) if part else whole
