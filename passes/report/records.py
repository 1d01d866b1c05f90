"""The contents of a report. Bytes and seconds are per device and step, and all times are modelled."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from shardfold.dialect.axes import Axes
from shardfold.dialect.diagnostics import Place
from shardfold.dialect.factors import Shape
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.partition_spec import partition_spec
from shardfold.dialect.sharding import Layout
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.timing.transfers import Cause
from shardfold.passes.partitioning.collectives import CollectiveKind


class OpOrigin(NamedTuple):
    """Where in the program something happens."""

    op: str  # its name, or "argument"
    source: Place | None
    other_sources: tuple[Place, ...] = ()  # if it stands for several ops: one place on each further line

    def joined(self, others: Iterable["OpOrigin"]) -> "OpOrigin":
        """Also names the lines of the others."""
        places = {place for each in (self, *others) for place in (each.source, *each.other_sources) if place}
        lines = {(place.file, place.line): place for place in sorted(places, reverse=True)}
        if self.source:
            del lines[self.source.file, self.source.line]
        return self._replace(other_sources=tuple(sorted(lines.values())))


class ShardedValue(NamedTuple):
    """A value in one layout."""

    value: str  # as `explain` takes it
    argument: str | None  # the front end's name for it
    type: str
    shape: Shape
    layout: Layout
    mesh: Mesh
    manual_axes: tuple[str, ...]  # within which the shape is already one device's
    local_bytes: int
    copies: int  # devices that hold each shard

    @property
    def label(self) -> str:
        return self.argument or self.value


class CollectiveGroup(NamedTuple):
    """Collectives that are alike, such as one in every layer. The tensor is that of the first."""

    kind: CollectiveKind
    axes: Axes
    cause: Cause
    origin: OpOrigin
    tensor: ShardedValue  # before it moves
    target: Layout
    count_in_program: int
    times: int  # all runs of all of them
    sent_bytes: int
    seconds: float
    exposed_seconds: float


class TensorGroup(NamedTuple):
    """Tensors that are alike. The tensor is that of the first."""

    origin: OpOrigin
    tensor: ShardedValue
    count_in_program: int

    @property
    def held_bytes(self) -> int:
        return self.tensor.local_bytes * self.count_in_program


class FindingKind(enum.StrEnum):
    """Of findings that cost the same, the earlier kind is the more telling."""

    MISSING_RULE = "missing-rule"
    REMATERIALIZATION = "full-rematerialization"
    GATHERED_DIMENSION = "gathered-dimension"
    HALO = "large-halo"
    LOST_AXIS = "lost-axis"
    REPEATED_COMPUTE = "repeated-compute"
    UNEVEN = "uneven-size"
    REPLICATED = "replicated-tensor"


class Remedy(NamedTuple):
    """A constraint on an op's result, and what the whole program saves by it."""

    origin: OpOrigin
    type: str
    layout: Layout
    saved_seconds: float
    saved_memory_bytes: int  # at the peak

    @property
    def constraint(self) -> str:
        return f"x = jax.lax.with_sharding_constraint(x, {partition_spec(self.layout, {})})"


class Finding(NamedTuple):
    kind: FindingKind
    title: str
    detail: str
    origin: OpOrigin
    tensor: ShardedValue  # the value to ask `explain` about
    count_in_program: int
    seconds: float = 0
    sent_bytes: int = 0
    wasted_memory_bytes: int = 0
    remedy: Remedy | None = None
    exposed_seconds: float = 0  # the part of its seconds that lengthens the step


class MemorySample(NamedTuple):
    """The highest point of a stretch of the program."""

    step: int
    held_bytes: int
    origin: OpOrigin


class Stretch(NamedTuple):
    """Kernels, or collectives, that start at about the same time. It is named after the longest."""

    start_seconds: float
    seconds: float
    exposed_seconds: float  # at its end
    collective: str | None  # such as "all-gather over data"; None for kernels
    origin: OpOrigin
    members: int


@dataclass(frozen=True, repr=False)
class Assessment:
    """Every list is sorted, dearest first."""

    name: str | None  # of the input file
    hardware: Hardware
    mesh: Mesh
    sent_bytes: int
    flops: int
    peak_memory_bytes: int
    host_memory_bytes: int  # the most that the host holds for one device
    compute_seconds: float
    communication_seconds: float
    exposed_seconds: float  # of the communication: what no compute hides
    findings: tuple[Finding, ...]
    collectives: tuple[CollectiveGroup, ...]
    tensors_at_peak: tuple[TensorGroup, ...]
    memory: tuple[MemorySample, ...]  # in program order
    timeline: tuple[Stretch, ...]  # by start
    assumed_trips: int
    unbounded_loops: tuple[OpOrigin, ...]
    capped_loops: tuple[OpOrigin, ...]  # that may stop early, and were counted at their cap
    compiled: Compiled | None = None  # the compiler's own figures, if they were asked for

    @property
    def step_seconds(self) -> float:
        return self.compute_seconds + self.exposed_seconds

    @property
    def peak(self) -> MemorySample | None:
        return max(self.memory, key=lambda sample: sample.held_bytes, default=None)


def axes_text(axes: Axes) -> str:
    """Such as `data*model`; part of an axis is spelled as in the IR, `"data":(1)2`."""
    return "*".join(axis.name if axis.is_whole else str(axis) for axis in axes)


def layout_text(layout: Layout) -> str:
    """Such as `[data, -, model]`."""
    return f"[{', '.join(axes_text(axes) or '-' for axes in layout)}]"
