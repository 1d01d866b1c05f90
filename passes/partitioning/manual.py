"""The collectives that a program spells out itself, inside manual computations."""

import math
from typing import Any

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.bindings import ir, stablehlo
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.signature import Signature
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.sites import Site
from shardfold.passes.partitioning.strategy import Strategy

_RAGGED_ALL_TO_ALL = "@ragged_all_to_all"
WRITTEN_COLLECTIVES = {
    "stablehlo.all_gather": CollectiveKind.ALL_GATHER,
    "stablehlo.all_reduce": CollectiveKind.ALL_REDUCE,
    "stablehlo.all_to_all": CollectiveKind.ALL_TO_ALL,
    "stablehlo.reduce_scatter": CollectiveKind.REDUCE_SCATTER,
    "stablehlo.collective_permute": CollectiveKind.PERMUTE,
    "stablehlo.collective_broadcast": CollectiveKind.PERMUTE,
    _RAGGED_ALL_TO_ALL: CollectiveKind.ALL_TO_ALL,
}
"""By label."""


def written_collectives(site: Site, strategy: Strategy, mesh: Mesh) -> tuple[Collective, ...]:
    kind = WRITTEN_COLLECTIVES.get(site.signature.label)
    if kind is None or not (axes := group_axes(site.signature, mesh)):
        return ()
    sizes = [tensor.local_bytes(layout) for tensor, layout in zip(site.tensors, strategy.layouts)]
    if site.signature.label == _RAGGED_ALL_TO_ALL:  # the larger buffer has room to spare for an uneven load
        return (Collective(kind, axes, min(sizes[:2], default=0)),)
    return tuple(Collective(kind, axes, size) for size in sizes[site.rule.operand_count :])


def named_axes(signature: Signature, mesh: Mesh) -> Axes | None:
    """The axes of the op's groups, if it names them and does not list devices."""
    groups = signature.attributes.get("replica_groups")
    if groups is None or isinstance(groups, ir.DenseIntElementsAttr):
        return None
    return tuple(
        _named_axis(stablehlo.AxisRefAttr(axis), mesh) for axis in stablehlo.ReplicaGroupMeshAxesAttr(groups).axes
    )


def group_axes(signature: Signature, mesh: Mesh) -> Axes:
    """The axes along which the devices of one of the op's groups differ."""
    if (named := named_axes(signature, mesh)) is not None:
        return named
    groups: Any = signature.attributes.get("replica_groups", signature.attributes.get("source_target_pairs"))
    if isinstance(config := signature.attributes.get("backend_config"), ir.DictAttr) and "replica_groups" in config:
        groups = config["replica_groups"] if isinstance(config["replica_groups"], ir.DenseIntElementsAttr) else None
    if groups is None or not len(groups):
        return mesh.axes
    places = {device: place for place, device in enumerate(mesh.device_ids)}
    is_permute = "source_target_pairs" in signature.attributes
    count = len(groups) if is_permute else ir.ShapedType(groups.type).shape[-1]
    members = [places.get(groups[index], groups[index]) for index in range(count)]
    axes, stride, unexplained = [], mesh.device_count, count
    for axis in mesh.axes:
        stride //= axis.size
        positions = [member // stride % axis.size for member in members]
        if is_permute:
            axes += [axis] * (positions[::2] != positions[1::2])
        elif (size := math.gcd(len(set(positions)), unexplained)) > 1:
            gap = min(abs(position - positions[0]) for position in positions if position != positions[0])
            is_regular = axis.size % (size * gap) == 0
            axes.append(Axis(axis.name, axis.size // (size * gap), size, axis.size) if is_regular else axis)
            unexplained //= size
    return tuple(axes)


def _named_axis(reference: Any, mesh: Mesh) -> Axis:
    whole = mesh.axis(reference.name) or Axis.whole(reference.name, 1)
    part = reference.sub_axis_info and stablehlo.SubAxisInfoAttr(reference.sub_axis_info)
    return Axis(whole.name, part.pre_size, part.size, whole.size) if part else whole
