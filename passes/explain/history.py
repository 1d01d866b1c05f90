"""Records a run of propagation, and traces an axis back through it."""

from collections import defaultdict
from typing import NamedTuple

from shardfold.dialect.axes import Axis
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.edges import edge_of
from shardfold.passes.graph.nodes import ERASED, Op, Value
from shardfold.passes.shardy.propagation.moves import moves_in
from shardfold.passes.shardy.propagation.network import Network
from shardfold.passes.shardy.propagation.observer import Observer
from shardfold.passes.shardy.propagation.stepper import State, Stepper


class Arrival(NamedTuple):
    """The step that brought an axis to a value."""

    time: int  # counts the steps that changed something
    op: Op
    stepper: Stepper  # kept, as an op that dies loses its own
    sweep: int
    state: State
    axis: Axis
    source: int
    target: int

    @property
    def stage(self) -> int:
        return self.stepper.sweeps[self.sweep].stage


class Trail(NamedTuple):
    """The way of an axis from an annotation to a value."""

    origin: Value
    annotation: Sharding
    axis: Axis
    arrivals: list[Arrival]  # oldest first

    @property
    def dim(self) -> int | None:
        return dim_holding(self.annotation, self.axis)

    @property
    def priority(self) -> int:
        return 0 if self.dim is None else self.annotation.dims[self.dim].priority or 0


def dim_holding(sharding: Sharding | None, axis: Axis) -> int | None:
    layout = sharding.layout if sharding else ()
    return next((dim for dim, axes in enumerate(layout) if any(map(axis.overlaps, axes))), None)


class History(Observer):
    """Notes only which steps wrote to each value. The few steps that a question touches are replayed."""

    def start(self, network: Network) -> None:
        self.network = network
        self._steps: list[tuple[Op, Stepper, int, State]] = []
        self._times: dict[Value, list[int]] = defaultdict(list)
        self._annotations = {value: value.sharding for value in network.graph.values() if value.sharding}

    def step(self, op: Op, sweep: int, state: State) -> None:
        for slot, _ in op.stepper.effect(state, sweep).writes:
            self._times[self.holder(op.slots[slot])].append(len(self._steps))
        self._steps.append((op, op.stepper, sweep, state))

    def finish(self) -> None:
        self._ties: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        for op in self.network.ops:
            if op.state != ERASED:
                for slot, value in enumerate(op.slots):
                    if value.type.rank:
                        self._ties[self.holder(value)].append((op, slot))

    def holder(self, value: Value) -> Value:
        """The one value that stands for all that must be sharded like this one: an edge's targets, or a group."""
        value = self._home(value)
        group = self.network.groups.get(value)
        return self._home(group[0]) if group else value

    def _home(self, value: Value) -> Value:
        edge = edge_of(value)
        return edge.results[0] if edge else self.network.homes.get(value) or value

    def annotation(self, value: Value) -> Sharding | None:
        """The sharding that the value had when propagation began."""
        return self._annotations.get(self.holder(value))

    def ties(self, value: Value) -> list[tuple[Op, int]]:
        """The ops whose steps read the value, and in which slot."""
        return self._ties.get(self.holder(value), [])

    def arrival(self, value: Value, axis: Axis, before: int | None = None) -> Arrival | None:
        """The last step that brought a part of the axis. None if it was there from the start."""
        holder = self.holder(value)
        for time in reversed(self._times.get(holder, ())):
            if before is None or time < before:
                op, stepper, sweep, state = self._steps[time]
                # Results first: a loop that carries a value unchanged has it in two slots.
                for move in reversed(list(moves_in(stepper, state, sweep))):
                    if move.axis.overlaps(axis) and self.holder(op.slots[move.target]) is holder:
                        return Arrival(time, op, stepper, sweep, state, *move)
        return None

    def trail(self, value: Value, axis: Axis) -> Trail:
        arrivals: list[Arrival] = []
        while arrival := self.arrival(value, axis, arrivals[-1].time if arrivals else None):
            arrivals.append(arrival)
            value = arrival.op.slots[arrival.source]
        annotation = self.annotation(value) or self.holder(value).sharding
        assert annotation is not None
        return Trail(value, annotation, axis, arrivals[::-1])
