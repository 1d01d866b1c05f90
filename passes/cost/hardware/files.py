"""Reads hardware from presets, TOML files and options."""

import dataclasses
import functools
import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.units import parse_bytes
from shardfold.passes.cost.hardware.model import TYPE_CLASSES, Hardware
from shardfold.passes.graph.limits import MAX_DEVICES

DEFAULT_HARDWARE = "tpu-v5p"

_CHOICES = {"back_end": ("cpu", "gpu", "tpu"), "interconnect": ("switch", "torus")}
_LARGEST_COUNTS = {
    "torus_dimensions": 8,
    **dict.fromkeys(
        ("wraparound_size", "cube_size", "devices_per_chip", "domain_size", "slices", "matrix_size"), math.inf
    ),
}
_TOPOLOGY = re.compile(r"\s*\d{1,7}(\s*x\s*\d{1,7})*\s*", re.IGNORECASE | re.ASCII)


@functools.cache
def presets() -> Mapping[str, Mapping[str, Any]]:
    """The table of each, as a file would have it."""
    return tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))


def find_hardware(
    spec: Hardware | str | os.PathLike[str], topology: str | Sequence[int] | None = None, slices: int | None = None
) -> Hardware:
    """A preset by name, or a TOML file. A `topology` such as "4x4x8" and `slices` replace what it says of those."""
    hardware = spec if isinstance(spec, Hardware) else _read(str(spec))
    if topology is not None:
        hardware = dataclasses.replace(hardware, topology=_topology(topology, hardware))
    if slices is not None:
        hardware = dataclasses.replace(hardware, slices=int(_figure("slices", slices)))
    return hardware


def table_of(hardware: Hardware) -> dict[str, Any]:
    """What a file with no base would say of it."""
    table = {f.name: value for f in dataclasses.fields(Hardware) if (value := getattr(hardware, f.name)) != f.default}
    return table | {key: dict(table[key]) for key in ("type_speeds", "axis_bandwidth") if key in table}


def hardware_from_table(table: Mapping[str, Any]) -> Hardware:
    return _from_table("", dict(table))


def _read(name: str) -> Hardware:
    if name.lower() in presets():
        return _preset(name.lower())
    if not name.lower().endswith(".toml"):
        raise ShardfoldError(f"unknown hardware {name!r}; give a .toml file or one of {', '.join(presets())}")
    try:
        return _from_table(Path(name).stem, tomllib.loads(Path(name).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, RecursionError) as error:
        raise ShardfoldError(f"hardware file {name}: {getattr(error, 'strerror', error)}") from None
    except ShardfoldError as error:
        raise ShardfoldError(f"hardware file {name}: {error.args[0]}") from None


@functools.cache
def _preset(name: str) -> Hardware:
    return _from_table(name, dict(presets()[name]))


def _from_table(name: str, table: dict[str, Any]) -> Hardware:
    base = str(table.pop("base", ""))
    if base and base.lower() not in presets():
        raise ShardfoldError(f"unknown base {base!r}; the presets are {', '.join(presets())}")
    figures = dataclasses.asdict(_preset(base.lower())) if base else {}
    figures["name"] = str(table.pop("name", name))
    topology = table.pop("topology", None)
    if topology in _CHOICES["interconnect"]:  # files may name the interconnect under this key too
        table["interconnect"], topology = topology, None
    for key, value in table.items():
        figures[key] = _entry(key, value, figures.get(key, ()))
    if missing := [key for key in ("flops", "link_bandwidth") if key not in figures]:
        raise ShardfoldError(f'{missing[0]} is missing; give it, or start from a preset with base = "NAME"')
    return find_hardware(Hardware(**figures), topology)


def _entry(key: str, value: Any, inherited: Any) -> object:
    known = [field.name for field in dataclasses.fields(Hardware)]
    if key not in known:
        raise ShardfoldError(f"unknown key {key!r}; the keys are base, {', '.join(known)}")
    if key in _CHOICES:
        if value not in _CHOICES[key]:
            raise ShardfoldError(f"{key} is {value!r}, but must be one of {', '.join(map(repr, _CHOICES[key]))}")
        return value
    if key == "compiler_target":
        if not isinstance(value, str):
            raise ShardfoldError(f'compiler_target is {value!r}, but must be a name such as "sm_90" or "v5p"')
        return value
    if key == "axis_bandwidth":
        if not isinstance(value, dict):
            raise ShardfoldError("axis_bandwidth must be a table of mesh axes, such as { data = 5e10 }")
        return tuple((axis, _number(f"{key}.{axis}", each, 1)) for axis, each in value.items())
    if key == "type_speeds":
        if not isinstance(value, dict) or not set(value) <= set(TYPE_CLASSES):
            raise ShardfoldError(f"type_speeds must be a table such as {{ f32 = 0.5 }}, of {', '.join(TYPE_CLASSES)}")
        given = {name: _number(f"{key}.{name}", each, 1e-6) for name, each in value.items()}
        return tuple({**dict(inherited), **given}.items())
    return _figure(key, parse_bytes(value) if key == "memory" and isinstance(value, str) else value)


def _figure(key: str, value: object) -> float:
    if key in _LARGEST_COUNTS:
        return _number(key, value, 1, _LARGEST_COUNTS[key], is_whole=True)
    if key.endswith("_share"):
        return _number(key, value, 0.001, 1)
    if key == "model_error":
        return _number(key, value, 0, 1)
    return _number(key, value, 0 if key.endswith("latency") else 1)


def _number(key: str, value: object, least: float, most: float = math.inf, *, is_whole: bool = False) -> float:
    is_number = isinstance(value, int if is_whole else int | float) and not isinstance(value, bool)
    if not (is_number and isinstance(value, int | float) and least <= value <= min(most, 1e30)):
        bounds = f"from {least} to {most}" if math.isfinite(most) else f"at least {least}"
        raise ShardfoldError(f"{key} is {value!r}, but must be a {'whole ' * is_whole}number, {bounds}")
    return value


def _topology(given: object, hardware: Hardware) -> tuple[int, ...]:
    text = "x".join(map(str, given)) if isinstance(given, list | tuple) else given
    sizes = (
        [int(size) for size in re.findall(r"\d+", text)] if isinstance(text, str) and _TOPOLOGY.fullmatch(text) else []
    )
    if not sizes or not 1 <= math.prod(sizes) <= MAX_DEVICES:
        raise ShardfoldError(f"topology is {given!r}, but must be the chips along each dimension, such as 4x4x8")
    if hardware.interconnect != "torus":
        raise ShardfoldError(
            f"{hardware.name} has a switch and no torus, so it takes no topology; slices count its nodes"
        )
    dimensions = hardware.torus_dimensions
    while len(sizes) > dimensions and sizes[-1] == 1:
        sizes.pop()
    if len(sizes) > dimensions:
        raise ShardfoldError(
            f"topology {text} has {len(sizes)} dimensions, but {hardware.name}'s torus has {dimensions}"
        )
    if math.prod(sizes) * hardware.devices_per_chip > hardware.domain_size:
        most = hardware.domain_size // hardware.devices_per_chip
        raise ShardfoldError(f"topology {text} is too large: a slice of {hardware.name} has at most {most:,} chips")
    return (*sizes, *[1] * (dimensions - len(sizes)))
