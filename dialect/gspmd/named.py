"""Parses XLA's newest spelling of a sharding, which names its axes: `{mesh['a'=2,'b'=4], [{'a'}, {'b':(1)2, ?}]}`.

jaxlib's `HloSharding` hands over neither the names nor the open dimensions, and 0.10.2 knows little of it.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Dim, Sharding

# The text has no spaces, and each quoted name has become `$` and its number.
_NUMBER = r"\d{1,18}"
_NUMBERS = rf"{_NUMBER}(?:,{_NUMBER})*"
_AXIS = re.compile(rf"\$(\d+)(?::\(({_NUMBER})\)({_NUMBER}))?")
_SHARDING = re.compile(
    rf"mesh\[(?P<axes>(?:\$\d+={_NUMBER},?)*)\]"
    rf"(?:,device_ids=\((?:(?P<ids>{_NUMBERS})|\[(?P<iota>{_NUMBERS})\](?:T\((?P<order>{_NUMBERS})\))?)\))?"
    r"(?:,(?P<all>replicated|manual|unreduced)|,\[(?P<dims>(?:\{[^{}]*\},?)*)\])?"
    r"(?:,replicated=\{(?P<replicated>[^{}]*)\})?"
    r"(?:,unreduced=(?P<reduction>max|min|)\{(?P<unreduced>[^{}]*)\})?"
    r"(?:,manual=\{(?P<manual>[^{}]*)\})?"
)
_REDUCTIONS = {"max": 1, "min": 2}  # as sdy numbers them


class NamedSharding(NamedTuple):
    sharding: Sharding  # on an unnamed mesh; with no dimensions, it is for any rank
    manual_axes: tuple[str, ...]


def parse_named(text: str, names: Sequence[str], max_devices: int) -> NamedSharding:
    parts = _SHARDING.fullmatch(text)
    if parts is None:
        raise ShardfoldError("expected a mesh and dimensions, as in {mesh['a'=2], [{'a'}, {}]}")
    mesh = _mesh_of(parts, names, max_devices)

    def axis(entry: str) -> Axis:
        match = _AXIS.fullmatch(entry)
        if match is None:
            raise ShardfoldError("expected an axis, such as 'a' or 'a':(1)2")
        whole = mesh.axis(name := names[int(match[1])])
        if whole is None:
            raise ShardfoldError(f"the axis {name!r} is not in its mesh, which has {mesh}")
        part = Axis(name, int(match[2]), int(match[3]), whole.size) if match[2] else whole
        if not part.end or whole.size % part.end:
            raise ShardfoldError(f"{part} is no part of an axis of size {whole.size}")
        return part

    def axes(listed: str | None) -> Axes:
        return tuple(axis(entry) for entry in (listed or "").split(",") if entry not in ("", "?"))

    def marked(kind: str) -> Axes:
        return mesh.axes if parts["all"] == kind != "replicated" else mesh.in_order(axes(parts[kind]))

    dims = [Dim(axes(listed), "?" not in listed) for listed in re.findall(r"\{(.*?)\}", parts["dims"] or "")]
    sharding = Sharding(mesh, dims, marked("replicated"), marked("unreduced"), _REDUCTIONS.get(parts["reduction"], 0))
    return NamedSharding(sharding, tuple(each.name for each in marked("manual")))


def _mesh_of(parts: re.Match[str], names: Sequence[str], max_devices: int) -> Mesh:
    ids, iota, order = (
        [int(each) for each in re.findall(r"\d+", parts[key] or "")] for key in ("ids", "iota", "order")
    )
    sizes = [(names[int(name)], int(size)) for name, size in re.findall(r"(\d+)=(\d+)", parts["axes"])]
    if not 0 < (count := math.prod(size for _, size in sizes)) <= max_devices:
        raise ShardfoldError(f"it has {count:,} devices; the limit is {max_devices:,}")
    if len(dict(sizes)) < len(sizes):
        raise ShardfoldError("its mesh has two axes of one name")
    is_iota_valid = math.prod(iota) == count and sorted(order) in ([], list(range(len(iota))))
    if iota and is_iota_valid:
        ids = [0]
        for dim in order or range(len(iota)):
            stride = math.prod(iota[dim + 1 :])
            ids = [first + step * stride for first in ids for step in range(iota[dim])]
    if (iota and not is_iota_valid) or (ids and sorted(ids) != list(range(count))):
        raise ShardfoldError(f"device_ids must have each number from 0 to {count - 1} once")
    return Mesh.of_sizes(None, sizes, () if ids == sorted(ids) else ids)
