"""Plays a compiled program's schedule on two streams, one for kernels and one for collectives."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.mesh import Mesh
from shardfold.passes.compiling.groups import axes_of, groups_of
from shardfold.passes.compiling.hlo_text import Computation, Instruction, Program
from shardfold.passes.compiling.kernels import products_in, touched_bytes
from shardfold.passes.compiling.records import CompiledCollective
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind

_KINDS = {kind.value: kind for kind in CollectiveKind} | {
    "ragged-all-to-all": CollectiveKind.ALL_TO_ALL,
    "collective-broadcast": CollectiveKind.PERMUTE,
}
_RUN_NO_KERNEL = frozenset(
    "add-dependency after-all bitcast constant get-tuple-element opt-barrier parameter tuple".split()  # noqa: SIM905
)


class _Exchange(NamedTuple):
    """One run of a collective."""

    kind: CollectiveKind
    axes: Axes
    group_size: int
    operand_bytes: float
    sent_bytes: float
    seconds: float


@dataclass
class Timeline:
    """One run of a computation."""

    seconds: float = 0
    compute_seconds: float = 0
    flops: int = 0
    exchanges: Counter[_Exchange] = field(default_factory=Counter)

    def append(self, other: "Timeline", times: int) -> None:
        self.seconds += times * other.seconds
        self.compute_seconds += times * other.compute_seconds
        self.flops += times * other.flops
        self.exchanges.update({exchange: times * count for exchange, count in other.exchanges.items()})

    def collectives(self) -> tuple[CompiledCollective, ...]:
        found = [
            CompiledCollective(kind, axes, group_size, round(size), times, round(sent * times), seconds * times)
            for (kind, axes, group_size, size, sent, seconds), times in self.exchanges.items()
            if times
        ]
        return tuple(sorted(found, key=lambda each: -each.seconds))


@dataclass
class Replay:
    program: Program
    hardware: Hardware
    mesh: Mesh
    assumed_trips: int
    _timelines: dict[int, Timeline] = field(default_factory=dict)

    def timeline(self, computation: Computation) -> Timeline:
        if id(computation) not in self._timelines:
            self._timelines[id(computation)] = self._play(computation)
        return self._timelines[id(computation)]

    def _play(self, computation: Computation) -> Timeline:
        line, links_free = Timeline(), 0.0
        ends: dict[Instruction, float] = {}
        for instruction in computation:
            opcode = instruction.opcode
            if opcode.endswith("-update"):
                ends[instruction] = ends.get(instruction.sources[0], 0)
            elif opcode.endswith("-done"):
                line.seconds = max(line.seconds, ends.get(instruction.sources[0], 0))
            elif opcode == "while":
                trips = self.program.trips(instruction)
                for callee in self.program.called(instruction.options):
                    line.append(self.timeline(callee), self.assumed_trips if trips is None else trips)
            elif opcode in ("call", "conditional"):
                arms = map(self.timeline, self.program.called(instruction.options))
                line.append(max(arms, key=lambda arm: arm.seconds), 1)
            elif exchanges := list(self._exchanges(instruction)):
                line.exchanges.update(exchanges)
                links_free = ends[instruction] = max(line.seconds, links_free) + sum(each.seconds for each in exchanges)
                if not opcode.endswith("-start"):
                    line.seconds = links_free
            elif opcode not in _RUN_NO_KERNEL:
                line.append(self._kernel(instruction), 1)
        line.seconds = max(line.seconds, links_free)
        return line

    def _kernel(self, instruction: Instruction) -> Timeline:
        hardware, products = self.hardware, list(products_in(self.program, instruction))
        arithmetic = sum(hardware.compute_seconds(flops, 0, element) for flops, element in products)
        traffic = hardware.compute_seconds(0, touched_bytes(self.program, instruction))
        seconds = (hardware.kernel_latency if products else hardware.light_kernel_latency) + max(arithmetic, traffic)
        return Timeline(seconds, seconds, sum(flops for flops, _ in products))

    def _exchanges(self, instruction: Instruction) -> Iterator[_Exchange]:
        """The collective that it is, or those that it wraps."""
        for part in self.program.wrapped(instruction):
            yield from self._exchanges(part)
        opcode = instruction.opcode.removesuffix("-start")
        if kind := _KINDS.get(opcode):
            groups = groups_of(instruction, self.mesh.device_count)
            axes, count = axes_of(groups, self.mesh), groups.shape[1]
            # A ragged exchange also takes its output and offsets, and sends at most its input.
            size = sum(each.byte_count for each in instruction.operands[: 1 if opcode.startswith("ragged") else None])
            growth = {CollectiveKind.ALL_GATHER: count, CollectiveKind.REDUCE_SCATTER: 1 / count}.get(kind, 1)
            sent = Collective(kind, (Axis.whole("group", count),), size * growth).sent_bytes
            if axes:
                link = self.hardware.link(kind, axes, self.mesh)
                yield _Exchange(kind, axes, count, size, sent, link.latency + sent / link.bandwidth)
