"""Which devices take part in an HLO collective, and the mesh axes along which they differ."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.mesh import Mesh
from shardfold.passes.compiling.hlo_text import Instruction, integers

Groups = NDArray[np.intp]
"""A row of device numbers for each group."""

_IOTA = r"\[(?P<sizes>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?"
_AS_IOTA = re.compile(rf"\[\d+,(?P<size>\d+)\]<={_IOTA}")
_AS_MESH = re.compile(rf"mesh\[(?P<axes>.*?)\](?:, device_ids=\((?:{_IOTA}|(?P<ids>[\d, ]+))\))? \{{(?P<used>.*?)\}}")
_AS_LISTS = re.compile(r"\{(\{[\d,]+\})(?:, ?\{[\d,]+\})*\}")


def groups_of(collective: Instruction, devices: int) -> Groups:
    """XLA writes them as lists, as a reshaped iota, or as axes of a mesh. A permute's are its pairs."""
    text = re.split(r"\b(?:replica_groups|source_target_pairs)=", collective.options, maxsplit=1)[-1]
    if match := _AS_IOTA.match(text):
        return _iota(match).reshape(-1, int(match["size"]))
    if match := _AS_MESH.match(text):
        return _mesh_groups(match)
    if match := _AS_LISTS.match(text):
        rows = [integers(row) for row in match[0].split("}") if integers(row)]
        longest = max(map(len, rows))
        return np.array([row for row in rows if len(row) == longest])
    return np.arange(devices).reshape(1, -1)


def axes_of(groups: Groups, mesh: Mesh) -> Axes:
    """The smallest part of each mesh axis outside which the members of every group agree."""
    axes = []
    for whole, places in zip(mesh.axes, np.unravel_index(groups, [axis.size for axis in mesh.axes])):
        if step := int(np.gcd.reduce((places - places[:, :1]).ravel())):
            sizes = (size for size in range(2, whole.size + 1) if whole.size % size == 0)
            block = next(size for size in sizes if (places // size == places[:, :1] // size).all())
            axes.append(Axis(whole.name, whole.size // block, block // math.gcd(step, block), whole.size))
    return tuple(axes)


def _iota(match: re.Match[str]) -> Groups:
    sizes = integers(match["sizes"])
    return np.arange(math.prod(sizes)).reshape(sizes).transpose(integers(match["order"] or "") or range(len(sizes)))


def _mesh_groups(match: re.Match[str]) -> Groups:
    mesh = Mesh.of_sizes(None, [(name, int(size)) for name, size in re.findall(r"'([^']*)'=(\d+)", match["axes"])])
    sizes = {axis.name: axis.size for axis in mesh.axes}
    used = [
        Axis(name, int(before or 1), int(size or sizes[name]), sizes[name])
        for name, before, size in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", match["used"])
    ]
    ids: Sequence[int] | Groups = _iota(match) if match["sizes"] else integers(match["ids"] or "")
    parts = [part for whole in mesh.axes for part in whole.cut_at(used) if part.size > 1]
    grid = np.reshape(ids if len(ids) else np.arange(mesh.device_count), [part.size for part in parts])
    inner = [index for index, part in enumerate(parts) if any(axis.contains(part) for axis in used)]
    outer = [index for index in range(len(parts)) if index not in inner]
    return grid.transpose(outer + inner).reshape(-1, math.prod(axis.size for axis in used))
