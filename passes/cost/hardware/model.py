"""One kind of device, how many of them are joined, and the modelled time of work on them."""

import functools
import itertools
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis, total_size
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.hardware.torus import ACROSS_SLICES, WITHIN_CHIP, Embedding, default_topology, embed
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind

TYPE_CLASSES = ("f64", "f32", "bf16", "f16", "f8", "i32", "i8")
"""The keys of `type_speeds`."""

_TRAY_DEVICES = 8  # JAX lays any mesh of so few along one ring


class Link(NamedTuple):
    """A collective takes `latency + sent_bytes / bandwidth` seconds."""

    bandwidth: float
    latency: float


class _Reach(NamedTuple):
    """The part of a group that lies within one slice."""

    members: float
    bandwidth: float  # at which each sends to the others
    hops: float


@dataclass(frozen=True)
class Hardware:
    """docs/hardware.md explains each figure. Rates are peaks, and a `_share` is how much of one is sustained."""

    name: str
    flops: float
    link_bandwidth: float
    back_end: str = "cpu"
    compiler_target: str = ""
    memory: float = math.inf
    memory_bandwidth: float = math.inf
    flops_share: float = 1
    memory_share: float = 1
    attention_share: float = 1
    matrix_size: int = 1
    type_speeds: tuple[tuple[str, float], ...] = ()
    kernel_latency: float = 0
    light_kernel_latency: float = 0
    interconnect: str = "switch"
    link_share: float = 1
    peer_share: float = 1
    collective_latency: float = 0
    latency: float = 0
    torus_dimensions: int = 1
    wraparound_size: int = 1
    cube_size: int = 1
    devices_per_chip: int = 1
    domain_size: float = math.inf
    network_bandwidth: float = math.inf
    network_share: float = 1
    network_latency: float = 0
    axis_bandwidth: tuple[tuple[str, float], ...] = ()
    model_error: float = 0
    topology: tuple[int, ...] = ()  # the chips of one slice; empty to follow from the mesh
    slices: int | None = None  # None to follow from the mesh

    def compute_seconds(self, flops: float, touched_bytes: float, element_type: str = "bf16") -> float:
        """Of one kernel whose products take operands of that MLIR type, without its `kernel_latency`."""
        rate = self.flops * self.flops_share * _speed(self.type_speeds, element_type)
        return max(flops / rate, touched_bytes / (self.memory_bandwidth * self.memory_share))

    def attention_slowdown(self, head_width: int) -> float:
        """How many times as long an attention kernel takes as a plain product of the same FLOPs."""
        return -(-head_width // self.matrix_size) * self.matrix_size / head_width / self.attention_share

    def seconds(self, collective: Collective, mesh: Mesh) -> float:
        link = self.link(collective.kind, collective.axes, mesh)
        return link.latency + collective.sent_bytes / link.bandwidth

    def link(self, kind: CollectiveKind, axes: Axes, mesh: Mesh) -> Link:
        key = kind, axes, mesh.axes
        if (link := self._links.get(key)) is None:
            link = self._links[key] = self._find_link(kind, axes, mesh)
        return link

    @property
    def best_bandwidth(self) -> float:
        """No device receives faster."""
        links = 2 * self.torus_dimensions * self.devices_per_chip if self.interconnect == "torus" else 1
        return max([self.link_bandwidth * links, *(bandwidth for _, bandwidth in self.axis_bandwidth)])

    @property
    def has_latency(self) -> bool:
        return bool(self.collective_latency or self.latency or self.network_latency)

    def slice_size(self, devices: int) -> float:
        """How many of that many devices share fast links."""
        if self.slices and devices % self.slices == 0:
            return devices // self.slices
        if self.interconnect == "switch":
            return min(devices, self.domain_size)
        # The slices of a torus are all alike.
        return next(size for size in range(int(min(devices, self.domain_size)), 0, -1) if devices % size == 0)

    def topology_for(self, devices: int) -> tuple[int, ...]:
        """The chips of one slice of a torus."""
        chips = int(self.slice_size(devices)) // self._sharing_a_chip(devices)
        if self.topology and math.prod(self.topology) == chips:
            return self.topology
        return default_topology(chips, self.torus_dimensions, self.cube_size)

    def can_form(self, mesh: Mesh) -> bool:
        """Whether `mesh_utils.create_device_mesh` makes that shape, without splitting a dimension of the torus."""
        if self.interconnect == "switch" or self.slice_size(mesh.device_count) <= _TRAY_DEVICES:
            return True
        return not self._embedding(mesh).splits_a_dimension

    def check(self, *meshes: Mesh) -> None:
        """Raises if what the user said of the hardware cannot be true of these meshes, which are of one size."""
        mesh, names = meshes[0], {axis.name for mesh in meshes for axis in mesh.axes}
        devices, slices = mesh.device_count, self.slices or 1
        described = f"the mesh ({mesh}) has {devices:,} device{'s' * (devices > 1)}"
        if unknown := [name for name, _ in self.axis_bandwidth if names and name not in names]:
            known = ", ".join(map(repr, sorted(names)))
            raise ShardfoldError(f"axis_bandwidth of {self.name} names {unknown[0]!r}, but the mesh's axes are {known}")
        if self.topology and devices != slices * (size := math.prod(self.topology) * self.devices_per_chip):
            shape = "x".join(map(str, self.topology))
            given = f"{slices} slices of topology {shape} have" if slices > 1 else f"topology {shape} has"
            advice = f"; give --slices {devices // size} (slices={devices // size})" if devices % size == 0 else ""
            raise ShardfoldError(f"{given} {slices * size:,} devices of {self.name}, but {described}{advice}")
        if devices % slices:
            raise ShardfoldError(f"{described}, which do not make {slices} equal slices")
        if self.slices and devices > slices * self.domain_size:
            limit = f"a slice of {self.name} has at most {self.domain_size:,}"
            raise ShardfoldError(f"{described} and {limit}, so they cannot be in {slices}; give more slices")

    @functools.cached_property
    def _links(self) -> dict[tuple[CollectiveKind, Axes, Axes], Link]:
        return {}

    def _find_link(self, kind: CollectiveKind, axes: Axes, mesh: Mesh) -> Link:
        wholes = dict.fromkeys(Axis.whole(axis.name, axis.whole_size) for axis in axes)
        if not set(wholes) <= set(mesh.axes):  # they are another mesh's, of which we know no more
            mesh = Mesh(None, tuple(wholes))
        group = total_size(axes)
        reach = self._on_torus(kind, axes, mesh) if self.interconnect == "torus" else self._on_switch(kind, axes, mesh)
        bandwidth, latency = reach.bandwidth, self.latency * (1 if kind == CollectiveKind.PERMUTE else reach.hops)
        if (slices := group / reach.members) > 1:
            # The shares of a device's bytes that stay within its slice and that leave it, which travel at once.
            if kind == CollectiveKind.PERMUTE:
                staying, leaving = 1.0, 1.0
            elif kind == CollectiveKind.ALL_TO_ALL:
                staying, leaving = (reach.members - 1) / (group - 1), (group - reach.members) / (group - 1)
            else:  # each member exchanges its own part with the other slices, and shares it within its own
                staying, leaving = 1.0, (slices - 1) / (group - 1)
            network = self.network_bandwidth * self.network_share / leaving
            is_alone = reach.members == 1 and math.isfinite(network)
            bandwidth = network if is_alone else min(network, bandwidth / (staying or 1))
            latency += self.network_latency * (1 if kind == CollectiveKind.PERMUTE else math.log2(slices))
        overrides = dict(self.axis_bandwidth)
        if any(axis.name in overrides for axis in axes):
            bandwidth = min(overrides.get(axis.name, bandwidth) for axis in axes)
        return Link(bandwidth, self.collective_latency + latency * (2 if kind == CollectiveKind.ALL_REDUCE else 1))

    def _on_switch(self, kind: CollectiveKind, axes: Axes, mesh: Mesh) -> _Reach:
        """Devices fill slices in mesh order, last axis first."""
        size, members = self.slice_size(mesh.device_count), 1.0
        for axis in axes:
            inner = itertools.takewhile(lambda other: other.name != axis.name, reversed(mesh.axes))  # noqa: B023
            stride = total_size(inner) * (axis.whole_size // axis.end)
            members *= min(axis.size, max(1, size / stride)) if size < mesh.device_count else axis.size
        peers = 1 if kind == CollectiveKind.PERMUTE else max(members - 1, 1)
        return _Reach(members, self.link_bandwidth * min(self.link_share, self.peer_share * peers), members - 1)

    def _on_torus(self, kind: CollectiveKind, axes: Axes, mesh: Mesh) -> _Reach:
        topology, rate = self.topology_for(mesh.device_count), self.link_bandwidth * self.link_share
        spans = [span for span in self._embedding(mesh).spans_of(axes) if span.dimension != ACROSS_SLICES]
        members = math.prod(span.size for span in spans)
        between_chips = [span for span in spans if span.dimension != WITHIN_CHIP]
        if not between_chips:  # we take a chip's own link to be as fast as all its outer ones together
            return _Reach(members, rate * (2 * self.torus_dimensions if spans else 1), 0)
        sharing = self._sharing_a_chip(mesh.device_count)
        if kind == CollectiveKind.PERMUTE:
            return _Reach(members, rate / sharing, 1)
        is_cubes = all(size % self.cube_size == 0 for size in topology)
        links, hops = [], 0.0
        for dimension, size, stride in between_chips:
            length = topology[dimension]
            is_ring = is_cubes and length >= self.wraparound_size and size * stride >= length
            links.append((2 if is_ring else 1) / stride)  # groups that interleave share them
            hops += size / 2 if is_ring else size - 1
        if kind == CollectiveKind.ALL_TO_ALL:
            # A quarter of the data crosses the narrowest bisection each way.
            narrowest = min(4 * count / span.size for count, span in zip(links, between_chips))
            return _Reach(members, rate / sharing * narrowest * (members - 1) / members, hops)
        # Data reaches a chip once for all the members on it.
        on_chip = members / math.prod(span.size for span in between_chips)
        return _Reach(members, rate / sharing * on_chip * sum(links), hops)

    def _embedding(self, mesh: Mesh) -> Embedding:
        devices = mesh.device_count
        slices = devices // int(self.slice_size(devices))
        return embed(mesh, self.topology_for(devices), self._sharing_a_chip(devices), slices)

    def _sharing_a_chip(self, devices: int) -> int:
        return math.gcd(int(self.slice_size(devices)), self.devices_per_chip)


@functools.cache
def _speed(type_speeds: tuple[tuple[str, float], ...], element_type: str) -> float:
    """The rate of products in that type, as a multiple of the rate that `flops` gives."""
    match = re.search(r"(bf|f|i|u)(\d+)", element_type)  # also within complex<f32> and !quant.uniform<u8:f32, ...>
    if not match or not type_speeds:
        return 1
    family, bits = match[1], int(match[2])
    integer = "i8" if bits <= 8 else "i32"
    speed = dict(type_speeds).get(integer if family in ("i", "u") else f"{family}{max(bits, 8)}", 1)
    return speed / 4 if element_type.startswith("complex") else speed  # four real products make a complex one
