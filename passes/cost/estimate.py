"""Adds up a trace: what each device sends, computes and holds."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.memory import MemoryProfile, memory_of
from shardfold.passes.graph.nodes import Graph, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.graph.program import main_function, main_mesh
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.context import MARKERS
from shardfold.passes.partitioning.lowering import lower
from shardfold.passes.partitioning.manual import WRITTEN_COLLECTIVES
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.profiles import profile_of
from shardfold.passes.partitioning.strategy import compute_seconds
from shardfold.passes.partitioning.trace import Compute, Piece, Reshard, Task, Trace

_SUMS = (CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER)


class Cause(enum.StrEnum):
    RESHARD = "reshard"
    PARTIAL_SUM = "partial sum"
    HALO = "halo"
    WRITTEN = "written in the program"
    REMATERIALIZATION = "full rematerialization"


class Transfer(NamedTuple):
    collective: Collective
    cause: Cause
    op: Op  # for whose sake it happens
    value: Value  # whose data moves
    source: Layout
    target: Layout
    times: int  # per step
    seconds: float  # modelled, for all those times

    @property
    def sent_bytes(self) -> float:
        return self.collective.sent_bytes * self.times


@dataclass
class Estimate:
    """Per device and step. Times are modelled, with nothing overlapped."""

    hardware: Hardware
    mesh: Mesh
    trace: Trace | None = None  # None for a module without a program
    transfers: list[Transfer] = field(default_factory=list)
    flops: float = 0
    compute_seconds: float = 0
    memory: MemoryProfile = field(default_factory=lambda: MemoryProfile.of([], []))

    @property
    def unbounded_loops(self) -> list[Op]:
        return self.trace.unbounded_loops if self.trace else []

    @property
    def ruleless_ops(self) -> list[Op]:
        return self.trace.gathered_ops if self.trace else []

    @property
    def sent_bytes(self) -> float:
        return sum(transfer.sent_bytes for transfer in self.transfers)

    @property
    def communication_seconds(self) -> float:
        return sum(transfer.seconds for transfer in self.transfers)

    @property
    def step_seconds(self) -> float:
        return self.compute_seconds + self.communication_seconds


def estimate(graph: Graph, rules: RuleBook, hardware: Hardware, *, assumed_trips: int = 1) -> Estimate:
    """Of an exported graph, as the hardware's own compiler would partition it."""
    mesh, function = main_mesh(graph), main_function(graph)
    if function is None:
        return Estimate(hardware, mesh)
    return estimate_of(
        lower(function, Plan(mesh), rules, hardware, profile_of(hardware.back_end), assumed_trips), hardware
    )


def estimate_of(trace: Trace, hardware: Hardware) -> Estimate:
    total = Estimate(hardware, trace.mesh, trace, memory=memory_of(trace))
    known: dict[int, float] = {}
    for task, times in trace.body.walk():
        if isinstance(task, Compute):
            decision = task.decision
            if id(decision) not in known:
                known[id(decision)] = compute_seconds(decision.site, decision.strategy, hardware)
            total.flops += decision.strategy.flops * times
            total.compute_seconds += known[id(decision)] * times
            if not decision.strategy.collectives:
                continue
        for collective, cause, source, target in _collectives(task):
            if times and collective.result_bytes:
                seconds, layouts = (
                    hardware.seconds(collective, trace.mesh) * times,
                    (source.type.layout, target.type.layout),
                )
                total.transfers.append(
                    Transfer(collective, cause, task.op, _moved(task, source), *layouts, times, seconds)
                )
    return total


def _collectives(task: Task) -> Iterator[tuple[Collective, Cause, Piece, Piece]]:
    if isinstance(task, Reshard):
        (source,), (target,) = task.inputs, task.outputs
        other = Cause.REMATERIALIZATION if task.route.replicates else Cause.RESHARD
        for each in task.route.collectives:
            yield each, Cause.PARTIAL_SUM if source.partial and each.kind in _SUMS else other, source, target
    elif isinstance(task, Compute):
        for each in task.decision.strategy.collectives:
            if task.op.name in WRITTEN_COLLECTIVES:
                yield each, Cause.WRITTEN, task.outputs[0], task.outputs[0]
            else:
                cause = Cause.HALO if each.kind == CollectiveKind.PERMUTE else Cause.PARTIAL_SUM
                yield each, cause, task.inputs[0], task.inputs[0]


def _moved(task: Task, source: Piece) -> Value:
    """As the op names it. A constraint that changes nothing gives a value another name, but no piece of its own."""
    for operand in task.op.operands:
        value = operand
        while value is not source.value and value.op and value.op.name in MARKERS:
            value = value.op.operands[0]
        if value is source.value:
            return operand
    return source.value
