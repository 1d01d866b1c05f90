"""Accelerators and their interconnects, and the modelled time of work on them."""

import dataclasses
import functools
import itertools
import math
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind

DEFAULT_HARDWARE = "tpu-v5p"


class Link(NamedTuple):
    """A collective takes `max(floor, sent_bytes / bandwidth)` seconds."""

    bandwidth: float
    floor: float


@dataclass(frozen=True)
class Hardware:
    """Figures for one device. docs/hardware.md explains them."""

    name: str
    flops: float
    link_bandwidth: float
    memory: float = math.inf
    memory_bandwidth: float = math.inf
    latency: float = 0
    topology: str = "switch"
    torus_dimensions: int = 1
    wraparound_size: int = 1
    domain_size: float = math.inf
    network_bandwidth: float = math.inf
    network_latency: float = 0
    axis_bandwidth: tuple[tuple[str, float], ...] = ()

    def compute_seconds(self, flops: float, touched_bytes: float) -> float:
        return max(flops / self.flops, touched_bytes / self.memory_bandwidth)

    def seconds(self, collective: Collective, mesh: Mesh) -> float:
        link = self.link(collective.kind, collective.axes, mesh)
        return max(link.floor, collective.sent_bytes / link.bandwidth)

    @functools.lru_cache(maxsize=4096)  # noqa: B019 (few instances, and they are tiny)
    def link(self, kind: CollectiveKind, axes: Axes, mesh: Mesh) -> Link:
        group = total_size(axes)
        nearby = self._members_in_domain(axes, mesh)
        bandwidth, hops = self._torus(kind, axes) if self.topology == "torus" else (self.link_bandwidth, nearby - 1)
        floor = self.latency * (1 if kind == CollectiveKind.PERMUTE else hops)
        if nearby < group:
            # Gathers and reductions first work within a domain, and so share its members' network links.
            pooled = 1 if kind in (CollectiveKind.ALL_TO_ALL, CollectiveKind.PERMUTE) else nearby
            bandwidth = min(bandwidth, self.network_bandwidth * pooled)
            floor += self.network_latency * math.log2(group / nearby)
        overrides = dict(self.axis_bandwidth)
        if any(axis.name in overrides for axis in axes):
            bandwidth = min(overrides.get(axis.name, bandwidth) for axis in axes)
        return Link(bandwidth, floor * (2 if kind == CollectiveKind.ALL_REDUCE else 1))

    def _members_in_domain(self, axes: Axes, mesh: Mesh) -> float:
        """How many of a group share fast links. Devices fill domains in mesh order, last axis first."""
        members = 1.0
        for axis in axes:
            inner = itertools.takewhile(lambda other: other.name != axis.name, reversed(mesh.axes))  # noqa: B023
            stride = total_size(inner) * (axis.whole_size // axis.end)
            members *= min(axis.size, max(1, self.domain_size / stride))
        return members

    def _torus(self, kind: CollectiveKind, axes: Axes) -> tuple[float, float]:
        """The bandwidth and hops, with each mesh axis on a torus dimension of its own while those last."""
        sizes: dict[str, int] = {}
        for axis in axes:
            sizes[axis.name] = sizes.get(axis.name, 1) * axis.size
        if not sizes or kind == CollectiveKind.PERMUTE:
            return self.link_bandwidth, 1
        ways = [2 if size >= self.wraparound_size else 1 for size in sizes.values()]
        hops = sum(size / 2 if way == 2 else size - 1 for size, way in zip(sizes.values(), ways))
        if kind == CollectiveKind.ALL_TO_ALL:
            # A quarter of the data crosses the narrowest bisection each way.
            group = total_size(axes)
            narrowest = min(4 * way / size for size, way in zip(sizes.values(), ways))
            return self.link_bandwidth * narrowest * (group - 1) / group, hops
        return self.link_bandwidth * sum(sorted(ways)[-self.torus_dimensions :]), hops


@functools.cache
def presets() -> Mapping[str, Mapping[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))


def find_hardware(spec: "Hardware | str | os.PathLike[str]") -> Hardware:
    """A preset by name, or a TOML file, which may start from a preset with `base = "NAME"`."""
    if isinstance(spec, Hardware):
        return spec
    name = str(spec)
    if name.lower() in presets():
        return Hardware(name.lower(), **presets()[name.lower()])
    if not name.endswith(".toml"):
        raise ShardfoldError(f"unknown hardware {name!r}; give a .toml file or one of {', '.join(presets())}")
    try:
        table = tomllib.loads(Path(name).read_text(encoding="utf-8-sig"))
        return _from_table(Path(name).stem, table)
    except (OSError, ValueError) as error:
        raise ShardfoldError(f"hardware file {name}: {getattr(error, 'strerror', error)}") from None
    except ShardfoldError as error:
        raise ShardfoldError(f"hardware file {name}: {error.args[0]}") from None


def _from_table(name: str, table: dict[str, Any]) -> Hardware:
    base = str(table.pop("base", ""))
    if base and base not in presets():
        raise ValueError(f"unknown base {base!r}; the presets are {', '.join(presets())}")
    figures = {**presets().get(base, {}), **table}
    name = str(figures.pop("name", name))
    known = [field.name for field in dataclasses.fields(Hardware)]
    if missing := [key for key in ("flops", "link_bandwidth") if key not in figures]:
        raise ValueError(f'{missing[0]} is missing; give it, or start from a preset with base = "NAME"')
    for key, value in figures.items():
        if key not in known:
            raise ValueError(f"unknown key {key!r}; the keys are base, {', '.join(known)}")
        if key == "topology":
            if value not in ("switch", "torus"):
                raise ValueError(f'topology is {value!r}, but must be "switch" or "torus"')
        elif key == "axis_bandwidth":
            if not isinstance(value, dict):
                raise ValueError("axis_bandwidth must be a table of mesh axes, such as { data = 5e10 }")
            figures[key] = tuple((axis, _figure(f"{key}.{axis}", each)) for axis, each in value.items())
        else:
            figures[key] = _figure(key, parse_bytes(value) if key == "memory" and isinstance(value, str) else value)
    return Hardware(name, **figures)


def _figure(key: str, value: object) -> float:
    is_count = key in ("torus_dimensions", "wraparound_size", "domain_size")
    least = 0 if key.endswith("latency") else 1
    if isinstance(value, bool) or not isinstance(value, int if is_count else int | float) or not least <= value < 1e30:
        raise ValueError(f"{key} is {value!r}, but must be a {'whole ' * is_count}number, at least {least}")
    return value


_BYTES = re.compile(r"\s*(\d+\.?\d*(?:e\+?\d{1,2})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII)


def parse_bytes(amount: str | float) -> float:
    """Reads `80GB`, `1.5GiB` or a plain number of bytes."""
    match = _BYTES.fullmatch(str(amount).replace("_", ""))
    if not match or not 0 < float(match[1]) < math.inf:
        raise ShardfoldError(f"cannot read {amount!r} as a positive amount of bytes; write 80GB, 512MiB or 1000000")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return float(match[1]) * float(1024 if match[3] else 1000) ** power
