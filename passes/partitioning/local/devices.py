"""Which devices lie along which axes. A device's *position* along a list of axes is the number of its shard."""

import functools

from shardfold.dialect.axes import Axes, Axis, total_size
from shardfold.dialect.mesh import Mesh


def stride_of(axis: Axis, mesh: Mesh) -> int:
    """How far apart, in mesh order, neighbours along the axis are."""
    names = [whole.name for whole in mesh.axes]
    return total_size(mesh.axes[names.index(axis.name) + 1 :]) * (axis.whole_size // axis.end)


def position_of(place: int, axes: Axes, mesh: Mesh) -> int:
    """For the device at that place in mesh order."""
    position = 0
    for axis in axes:
        position = position * axis.size + place // stride_of(axis, mesh) % axis.size
    return position


@functools.lru_cache(maxsize=256)
def device_groups(axes: Axes, mesh: Mesh) -> list[list[int]]:
    """The devices that differ only along those axes, each group by position."""
    offsets = [0]
    firsts = list(range(mesh.device_count))
    for axis in axes:
        stride = stride_of(axis, mesh)
        offsets = [offset + stride * index for offset in offsets for index in range(axis.size)]
        firsts = [place for place in firsts if place // stride % axis.size == 0]
    devices = mesh.device_ids or range(mesh.device_count)
    return [[devices[first + offset] for offset in offsets] for first in firsts]
