"""Parses and prints `mhlo.sharding`, by way of jaxlib's `HloSharding`."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib import xla_client

from shardfold.dialect.axes import total_size
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd.tilings import Grid, arranged_devices, arrangement
from shardfold.dialect.sharding import Sharding

_HloSharding: Any = xla_client.HloSharding
_Type: Any = xla_client.OpSharding.Type

_TILING = re.compile(r"devices=\[([0-9,]*)\](?:<=\[([0-9,]*)\](?:T\(([0-9,]*)\))?|([0-9,]*))")


class Placement(NamedTuple):
    """One tensor's GSPMD sharding. With no field set, it is replicated."""

    grid: Grid | None = None
    device: int | None = None  # the only one that holds the tensor
    is_manual: bool = False  # on all devices, or along the grid's last dimension before the replicas
    is_unknown: bool = False


def parse_placements(text: bytes, max_devices: int) -> list[Placement]:
    """The leaves of a tuple, or a lone sharding as a list of one."""
    shown = text.decode(errors="replace")
    if fault := _fault_in(shown, max_devices):
        raise ShardfoldError(f"{shown!r} is not a GSPMD sharding that can be read: {fault}")
    try:
        parsed = _HloSharding.from_string(shown)
    except (RuntimeError, ValueError) as error:
        reason = next((line for line in str(error).splitlines() if "error: " in line), str(error))
        raise ShardfoldError(f"{shown!r} is not a GSPMD sharding: {reason.rpartition('error: ')[2]}") from None
    is_tuple = parsed.to_proto().type == _Type.TUPLE
    return [_placement(leaf) for leaf in (parsed.tuple_elements() if is_tuple else [parsed])]


def _fault_in(text: str, max_devices: int) -> str | None:
    """XLA's parser reports bad syntax, but ends the process on bad numbers."""

    def numbers(listed: str | None) -> list[int]:
        return [int(digits[:20]) for digits in re.findall(r"[0-9]+", listed or "")]

    text = re.sub(r'"(\\.|[^"\\])*"|\s', "", text)  # without the strings of its metadata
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


def _placement(sharding: Any) -> Placement:
    kind = sharding.to_proto().type
    if kind == _Type.MAXIMAL:
        (device,) = sharding.to_proto().tile_assignment_devices
        return Placement(device=device)
    if kind in (_Type.REPLICATED, _Type.MANUAL, _Type.UNKNOWN):
        return Placement(is_manual=kind == _Type.MANUAL, is_unknown=kind == _Type.UNKNOWN)
    groups = [_Type.REPLICATED] if sharding.replicate_on_last_tile_dim() else list(sharding.subgroup_types())
    if kind != _Type.OTHER or groups not in (
        [],
        [_Type.REPLICATED],
        [_Type.MANUAL],
        [_Type.MANUAL, _Type.REPLICATED],
        [_Type.REPLICATED, _Type.MANUAL],
    ):
        raise ShardfoldError(f"the GSPMD sharding {sharding} is not supported")
    shape = sharding.tile_assignment_dimensions()
    grid = np.array(sharding.tile_assignment_devices(), np.int64).reshape(shape)
    if _Type.REPLICATED in groups:
        grid = np.moveaxis(grid, groups.index(_Type.REPLICATED) - len(groups), -1)
    else:
        grid = grid[..., None]
    return Placement(grid, is_manual=_Type.MANUAL in groups)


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
