"""What each device sends, computes and holds in a step, and how long that takes."""

import functools
from dataclasses import dataclass, field

from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.fusion import fuse
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.memory import MemoryProfile, memory_of
from shardfold.passes.cost.timing.step import OverlappedTiming, SerialTiming, Span, Timing
from shardfold.passes.cost.timing.transfers import Transfer
from shardfold.passes.graph.nodes import Graph, Op
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.graph.program import main_function, main_mesh
from shardfold.passes.partitioning.lowering import lower
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.profiles import profile_of
from shardfold.passes.partitioning.trace import Trace


@dataclass
class Estimate:
    """Per device and step. Times are modelled."""

    hardware: Hardware
    mesh: Mesh
    trace: Trace | None = None  # None for a module without a program
    timing: Timing = field(default_factory=Timing)
    memory: MemoryProfile = field(default_factory=lambda: MemoryProfile.of([], []))

    @property
    def unbounded_loops(self) -> list[Op]:
        return self.trace.unbounded_loops if self.trace else []

    @property
    def ruleless_ops(self) -> list[Op]:
        return self.trace.gathered_ops if self.trace else []

    @property
    def transfers(self) -> list[Transfer]:
        return self.timing.transfers

    @property
    def flops(self) -> float:
        return self.timing.flops

    @property
    def sent_bytes(self) -> float:
        return sum(transfer.sent_bytes for transfer in self.transfers)

    @property
    def compute_seconds(self) -> float:
        return self.timing.compute_seconds

    @property
    def communication_seconds(self) -> float:
        """For which the links are busy."""
        return sum(transfer.seconds for transfer in self.transfers)

    @functools.cached_property
    def exposed_seconds(self) -> float:
        """For which the device waits for collectives."""
        return sum(transfer.exposed_seconds for transfer in self.transfers)

    @property
    def step_seconds(self) -> float:
        return self.compute_seconds + self.exposed_seconds

    def timeline(self) -> list[Span]:
        return list(self.timing.spans())


def estimate(graph: Graph, rules: RuleBook, hardware: Hardware, *, assumed_trips: int = 1) -> Estimate:
    """Of an exported graph, as the hardware's own compiler would partition it."""
    mesh, function = main_mesh(graph), main_function(graph)
    if function is None:
        return Estimate(hardware, mesh)
    return estimate_of(
        lower(function, Plan(mesh), rules, hardware, profile_of(hardware.back_end), assumed_trips), hardware
    )


def estimate_of(trace: Trace, hardware: Hardware) -> Estimate:
    fusion = fuse(trace, hardware.back_end)
    if hardware.back_end == "cpu":
        return Estimate(
            hardware, trace.mesh, trace, SerialTiming(trace, hardware), memory_of(trace, fusion, hardware, {})
        )
    timing = OverlappedTiming(fusion.body, trace.mesh, hardware)
    return Estimate(hardware, trace.mesh, trace, timing, memory_of(trace, fusion, hardware, timing.schedules))
