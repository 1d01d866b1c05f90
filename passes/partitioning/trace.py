"""A trace is what one device does in a step: its ops and collectives, and the pieces that pass between them.

Time and memory are read from it alone, and the emitter writes it out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardfold.dialect.factors import Kind
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.nodes import Function, Op, Value
from shardfold.passes.graph.trips import Times
from shardfold.passes.partitioning.collectives import Prices
from shardfold.passes.partitioning.local.combiners import Partial
from shardfold.passes.partitioning.router import Route, route_seconds
from shardfold.passes.partitioning.sites import Site, tensor_of
from shardfold.passes.partitioning.strategy import Strategy, own_seconds


class LocalType:
    """A type in one layout. Within a trace, equal ones are one object."""

    __slots__ = ("layout", "local_bytes", "mesh", "tensor", "type")

    def __init__(self, type: ValueType, mesh: Mesh, layout: Layout) -> None:
        self.type, self.mesh, self.layout = type, mesh, layout
        self.tensor = tensor_of(type)
        self.local_bytes = self.tensor.local_bytes(layout)


class Piece:
    """One device's part of a value."""

    __slots__ = ("partial", "type", "value")

    def __init__(self, value: Value, type: LocalType, partial: Partial | None = None) -> None:
        self.value, self.type, self.partial = value, type, partial


class Decision(NamedTuple):
    """How a partitioner runs an op. All ops of one signature, types and layouts share it."""

    mesh: Mesh
    site: Site
    strategy: Strategy
    inputs: tuple[tuple[LocalType, ...], ...]  # that each operand passes through; the op takes the last
    outputs: tuple[LocalType, ...]
    partial: Partial | None  # of the outputs
    results: tuple[LocalType, ...]  # that the plan wants
    finishes: tuple[Route | None, ...]  # from each output to its result, if they differ
    is_in_place: bool  # it takes the operands as they are, and leaves the results as they are wanted

    @property
    def is_forced_whole(self) -> bool:
        """Whether it runs unsplit, and has a dimension that it needs whole."""
        needs_whole = any(f.kind == Kind.NEED_REPLICATION and f.size > 1 for f in self.site.rule.factors)
        return (needs_whole or self.site.rule.custom) and not any(map(any, self.strategy.layouts))


class Task:
    __slots__ = ("inputs", "op", "outputs")

    def __init__(self, op: Op, inputs: list[Piece], outputs: list[Piece]) -> None:
        self.op, self.inputs, self.outputs = op, inputs, outputs


class Compute(Task):
    """An op. Its inputs are its site's operands, and then what its regions use from outside."""

    __slots__ = ("decision", "device", "is_repeat")

    def __init__(self, op: Op, inputs: list[Piece], outputs: list[Piece], decision: Decision) -> None:
        self.op, self.inputs, self.outputs, self.decision = op, inputs, outputs, decision
        self.is_repeat = False  # made again near a user, in place of a reshard
        self.device: int | None = None  # the only one that runs it


class Reshard(Task):
    """Takes one piece to another of the same value, for the sake of its op."""

    __slots__ = ("is_planned", "route")

    def __init__(self, op: Op, source: Piece, target: Piece, route: Route) -> None:
        super().__init__(op, [source], [target])
        self.route = route
        self.is_planned = False  # a step of the plan's route to the op, and not something that the op demands


class Rename(Task):
    """Each output is its input's buffer under another type, as at the edge of a manual computation."""

    __slots__ = ()


class Body:
    """Its tasks may also use the pieces of the bodies around it."""

    __slots__ = ("arguments", "returned", "tasks", "terminator")

    def __init__(self, terminator: Op, arguments: list[Piece]) -> None:
        self.terminator, self.arguments = terminator, arguments
        self.tasks: list[Task] = []
        self.returned: list[Piece] = []

    def walk(self) -> Iterator[tuple[Task, Times]]:
        """Every task, each before those within it, and how often it runs for one run of this body."""
        pending: list[tuple[Iterator[Task], Times]] = [(iter(self.tasks), 1)]
        while pending:
            tasks, times = pending[-1]
            for task in tasks:
                yield task, times
                if isinstance(task, Control):
                    pending += [(iter(body.tasks), times * task.trips) for body in reversed(task.bodies)]
                    break
            else:
                pending.pop()


class Control(Task):
    """A loop, branch or call, with a body for each region, or a barrier, with none."""

    __slots__ = ("bodies", "trips")

    def __init__(
        self, op: Op, inputs: list[Piece], outputs: list[Piece], bodies: Sequence[Body], trips: Times = 1
    ) -> None:
        super().__init__(op, inputs, outputs)
        self.bodies, self.trips = bodies, trips


class Island(NamedTuple):
    """The tasks by which we run an op in a program that XLA partitions. They stand in their body as well."""

    op: Op
    tasks: list[Task]
    results: list[Piece]


@dataclass
class Trace:
    mesh: Mesh
    function: Function
    body: Body
    islands: list[Island] = field(default_factory=list)
    resharded: dict[Piece, Value] = field(default_factory=dict)  # the result of the reshard op that made each
    unbounded_loops: list[Op] = field(default_factory=list)  # whose trips were assumed
    gathered_ops: list[Op] = field(default_factory=list)  # that run unsplit for want of a rule


class TaskTimer:
    """The seconds of a task on its own, with nothing fused or overlapped. Good for choosing, and not for reporting."""

    def __init__(self, mesh: Mesh, prices: Prices) -> None:
        self.mesh, self.prices = mesh, prices
        self._known: dict[int, tuple[float, object]] = {}  # which keeps what it knows alive, and so its identity

    def __call__(self, task: Task) -> float:
        work = task.decision if isinstance(task, Compute) else task.route if isinstance(task, Reshard) else None
        if work is None:
            return 0
        if id(work) not in self._known:
            if isinstance(work, Route):
                self._known[id(work)] = route_seconds(work, self.mesh, self.prices), work
            else:
                self._known[id(work)] = own_seconds(work.site, work.strategy, self.mesh, self.prices), work
        return self._known[id(work)][0]


def drop_unused(tasks: list[Task], used: set[Piece]) -> list[Task]:
    """Lowering makes whatever may be needed. This keeps what `used` depends on, and adds the rest of that to it."""
    kept: list[Task] = []
    for task in reversed(tasks):
        if isinstance(task, Control):
            for body in task.bodies:
                used.update(body.returned)
                body.tasks = drop_unused(body.tasks, used)
        elif used.isdisjoint(task.outputs) and (not isinstance(task, Compute) or task.op.signature.is_removable):
            continue
        used.update(task.inputs)
        kept.append(task)
    kept.reverse()
    return kept
