"""Parses and prints `mhlo.sharding`, by way of jaxlib's `HloSharding`."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib import xla_client

from shardfold.dialect.axes import total_size
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd.named import NamedSharding, parse_named
from shardfold.dialect.gspmd.tilings import Grid, arranged_devices, arrangement
from shardfold.dialect.sharding import Sharding

_HloSharding: Any = xla_client.HloSharding
_Type: Any = xla_client.OpSharding.Type

_TILING = re.compile(r"devices=\[([0-9,]*)\](?:<=\[([0-9,]*)\](?:T\(([0-9,]*)\))?|([0-9,]*))")
_QUOTED_OR_SPARE = re.compile(r"""'((?:\\.|[^'\\])*)'|\$|"(?:\\.|[^"\\])*"|/\*.*?\*/""", re.DOTALL)
_METADATA = re.compile(r"[\s,]*metadata=\{(?:[^{}]|\{[^{}]*\})*\}")
_GROUP = re.compile(r"\s*(shard_as|shard_like)\s+(\d{1,18})")
_SINGLE_DEVICE = re.compile(r"(?:single_device|maximal_mesh)\[device_id=(\d{1,9})\]")


class GspmdSharding(NamedTuple):
    """One tensor's. With no field set, it is replicated."""

    grid: Grid | None = None
    named: NamedSharding | None = None  # in place of a grid
    device: int | None = None  # the only one that holds the tensor
    is_manual: bool = False  # on all devices, or along the grid's last dimension before the replicas
    is_unknown: bool = False
    group: tuple[str, int] | None = None  # of the tensors that are to be sharded alike

    @property
    def device_count(self) -> int | None:
        return self.named.sharding.mesh.device_count if self.named else None if self.grid is None else self.grid.size


def parse_shardings(text: bytes, max_devices: int) -> list[GspmdSharding]:
    """The leaves of a tuple, or a lone sharding as a list of one."""
    shown = text.decode(errors="replace")
    names: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        if match[1] is None:
            return '""' if match[0].startswith('"') else ""
        names.append(re.sub(r"\\(.)", r"\1", match[1]))
        return f"${len(names) - 1}"

    bare = _METADATA.sub("", _QUOTED_OR_SPARE.sub(set_aside, shown))
    try:
        return [_parse_leaf(leaf, names, max_devices) for leaf in _leaves(bare)]
    except ShardfoldError as error:
        raise ShardfoldError(f"{shown!r} is not a GSPMD sharding that can be read: {error.args[0]}") from None


def _leaves(text: str) -> Iterator[str]:
    """What stands between the braces of each."""
    depth = start = 0
    leaf_depth = 2 if re.match(r"\s*\{\s*[{}]", text) else 1
    for brace in re.finditer(r"[{}]", text):
        depth += brace[0] == "{"
        if depth == leaf_depth and brace[0] == "{":
            start = brace.end()
        elif depth == leaf_depth:
            yield text[start : brace.start()]
        depth -= brace[0] == "}"
    if depth or not re.fullmatch(r"\s*\{.*\}\s*", text, re.DOTALL):
        raise ShardfoldError("expected it in braces, as in {replicated}")


def _parse_leaf(text: str, names: Sequence[str], max_devices: int) -> GspmdSharding:
    grouped = _GROUP.search(text)
    group = (grouped[1], int(grouped[2])) if grouped else None
    text = _GROUP.sub("", text)
    packed = "".join(text.split())
    if single := _SINGLE_DEVICE.fullmatch(packed):
        return GspmdSharding(device=int(single[1]), group=group)
    if packed.startswith("mesh["):
        named = parse_named(packed, names, max_devices)
        axes = named.sharding.mesh.axes
        is_manual = len(named.manual_axes) == len(axes) if axes else packed.endswith("manual")
        return GspmdSharding(named=named if axes else None, is_manual=is_manual, group=group)
    if fault := _fault_in(packed, max_devices):
        raise ShardfoldError(fault)
    try:
        parsed = _HloSharding.from_string(f"{{{text}}}")
    except (RuntimeError, ValueError) as error:
        reason = next((line for line in str(error).splitlines() if "error: " in line), str(error))
        raise ShardfoldError(reason.rpartition("error: ")[2]) from None
    return _converted(parsed)._replace(group=group)


def _fault_in(text: str, max_devices: int) -> str | None:
    """XLA's parser reports bad syntax, but ends the process on bad numbers."""

    def numbers(listed: str | None) -> list[int]:
        return [int(digits[:20]) for digits in re.findall(r"[0-9]+", listed or "")]

    if re.search(r"[-/]|mesh\[", text):
        return "it must list its devices, by numbers from 0"
    for shape, iota, transpose, devices in _TILING.findall(text):
        for sizes in (shape, iota or shape):
            if not 0 < (count := math.prod(numbers(sizes))) <= max_devices:
                return f"it has {count:,} devices; the limit is {max_devices:,}"
        if sorted(order := numbers(transpose or devices)) != list(range(len(order))):
            return f"{transpose or devices} must have each number from 0 to {len(order) - 1} once"
        if order and len(order) != (len(numbers(iota)) if iota else count):
            return f"{transpose or devices} has the wrong length"
        if count != math.prod(numbers(shape)):
            return f"[{shape}] and [{iota}] differ in size"
    return None


def _converted(sharding: Any) -> GspmdSharding:
    kind = sharding.to_proto().type
    if kind == _Type.MAXIMAL:
        (device,) = sharding.to_proto().tile_assignment_devices
        return GspmdSharding(device=device)
    if kind in (_Type.REPLICATED, _Type.MANUAL, _Type.UNKNOWN):
        return GspmdSharding(is_manual=kind == _Type.MANUAL, is_unknown=kind == _Type.UNKNOWN)
    groups = [_Type.REPLICATED] if sharding.replicate_on_last_tile_dim() else list(sharding.subgroup_types())
    if kind != _Type.OTHER or groups not in (
        [],
        [_Type.REPLICATED],
        [_Type.MANUAL],
        [_Type.MANUAL, _Type.REPLICATED],
        [_Type.REPLICATED, _Type.MANUAL],
    ):
        raise ShardfoldError("its kind is not supported")
    shape = sharding.tile_assignment_dimensions()
    grid = np.array(sharding.tile_assignment_devices(), np.int64).reshape(shape)
    if _Type.REPLICATED in groups:
        grid = np.moveaxis(grid, groups.index(_Type.REPLICATED) - len(groups), -1)
    else:
        grid = grid[..., None]
    return GspmdSharding(grid, is_manual=_Type.MANUAL in groups)


def print_shardings(shardings: Sequence[Sharding], manual_axes: Collection[str] = ()) -> str:
    """Several make a tuple. The manual axes are those of the enclosing manual computations."""
    printed = [str(_hlo_sharding(sharding, manual_axes)) for sharding in shardings]
    return printed[0] if len(printed) == 1 else "{" + ", ".join(printed) + "}"


def _hlo_sharding(sharding: Sharding, manual_axes: Collection[str]) -> Any:
    mesh = sharding.mesh
    if sharding.unreduced:
        raise ShardfoldError(f"the gspmd form cannot express unreduced axes: {sharding}")
    if mesh.is_single_device:
        return _HloSharding.from_string(f"{{maximal device={mesh.device_ids[0]}}}")
    manual = tuple(axis for axis in mesh.axes if axis.name in manual_axes)
    if manual and total_size(manual) == mesh.device_count:
        return _HloSharding.manual()
    if total_size(itertools.chain(manual, *sharding.layout)) == 1:
        return _HloSharding.replicate()

    dims = [*sharding.layout, *([manual] if manual else [])]
    leading = tuple(itertools.chain(*dims))
    shape, groups = list(map(total_size, dims)), [_Type.MANUAL] if manual else []
    if (replicas := mesh.device_count // math.prod(shape)) > 1:
        shape, groups = [*shape, replicas], [*groups, _Type.REPLICATED]
    if not mesh.device_ids:
        return _HloSharding.iota_tile(shape, *arrangement(mesh, leading), groups)
    return _HloSharding.subgroup_with_device_ordering(arranged_devices(mesh, leading).reshape(shape), groups)
