"""The collectives of a task, and why each happens."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.sharding import Layout
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.manual import WRITTEN_COLLECTIVES
from shardfold.passes.partitioning.trace import Compute, Piece, Reshard, Task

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
    times: int = 1  # per step
    seconds: float = 0  # for which it keeps the links busy, over all those times
    exposed_seconds: float = 0  # the part of those in which the device waits for it

    @property
    def sent_bytes(self) -> float:
        return self.collective.sent_bytes * self.times

    def timed(self, times: int, seconds: float, exposed_seconds: float) -> "Transfer":
        """Takes the seconds of one time."""
        return Transfer(*self[:6], times, seconds * times, exposed_seconds * times)


def transfers_of(task: Task) -> list[Transfer]:
    """In order, and not yet timed."""
    return [
        Transfer(collective, cause, task.op, _moved(task, source), source.type.layout, target.type.layout)
        for collective, cause, source, target in _collectives(task)
        if collective.result_bytes
    ]


def _collectives(task: Task) -> Iterator[tuple[Collective, Cause, Piece, Piece]]:
    if isinstance(task, Reshard):
        (source,), (target,) = task.inputs, task.outputs
        other = Cause.REMATERIALIZATION if task.route.replicates else Cause.RESHARD
        for each in task.route.collectives:
            yield each, Cause.PARTIAL_SUM if source.partial and each.kind in _SUMS else other, source, target
    elif isinstance(task, Compute):
        for each in task.decision.strategy.collectives:
            if task.op.signature.label in WRITTEN_COLLECTIVES:
                yield each, Cause.WRITTEN, task.outputs[0], task.outputs[0]
            else:
                cause = Cause.HALO if each.kind == CollectiveKind.PERMUTE else Cause.PARTIAL_SUM
                yield each, cause, task.inputs[0], task.inputs[0]


def _moved(task: Task, source: Piece) -> Value:
    """As the op names it. A constraint that changes nothing gives a value another name, but no piece of its own."""
    for operand in task.op.operands:
        value = operand
        while value is not source.value and value.op and value.op.name in ops.MARKERS:
            value = value.op.operands[0]
        if value is source.value:
            return operand
    return source.value
