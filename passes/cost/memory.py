"""Estimates the bytes that one device holds along a trace, taken in its order."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.sharding import Layout
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.graph.program import donated_results
from shardfold.passes.partitioning.strategies.indexing import UPDATE_SLICE
from shardfold.passes.partitioning.strategy import VIEWS
from shardfold.passes.partitioning.trace import Body, Compute, Control, Piece, Reshard, Task, Trace

_FUSING = ops.ELEMENTWISE - {ops.RESHARD, ops.CONSTRAINT} | {"stablehlo.reduce"}
_MOST_FUSED_INPUTS = 8


class Buffer:
    """A value in one layout. It lives from step `start` to step `end`, both included."""

    __slots__ = ("end", "layout", "local_bytes", "start", "value")

    def __init__(self, value: Value, layout: Layout, local_bytes: float, start: int) -> None:
        self.value, self.layout, self.local_bytes = value, layout, local_bytes
        self.start = self.end = start


Storage = tuple[Buffer, ...]
"""What must stay in memory for a piece to be read: its buffer, or for a fused one those of its inputs."""


class MemoryProfile(NamedTuple):
    steps: list[Op]  # for whose sake each is taken
    held_bytes: list[float]  # at each step
    peak_step: int
    buffers: list[Buffer]

    @classmethod
    def of(cls, buffers: list[Buffer], steps: list[Op]) -> "MemoryProfile":
        changes = [0.0] * (max(1, len(steps)) + 1)
        for buffer in buffers:
            changes[buffer.start] += buffer.local_bytes
            changes[buffer.end + 1] -= buffer.local_bytes
        held = list(itertools.accumulate(changes[:-1]))
        return cls(steps, held, held.index(max(held)), buffers)

    @property
    def peak_bytes(self) -> int:
        return round(self.held_bytes[self.peak_step])

    def live_at_peak(self) -> list[Buffer]:
        """Largest first."""
        live = [buffer for buffer in self.buffers if buffer.start <= self.peak_step <= buffer.end]
        return sorted(live, key=lambda buffer: -buffer.local_bytes)


def memory_of(trace: Trace) -> MemoryProfile:
    return _Allocator(trace).profile()


class _Allocator:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.now = trace, 0
        self.steps = [trace.function.body.ops[0]]
        self.buffers: list[Buffer] = []
        self.storage: dict[Piece, Storage] = {}
        self.users: dict[Piece, list[Task | None]] = defaultdict(list)
        for task, _ in trace.body.walk():
            for piece in task.inputs:
                self.users[piece].append(task)
            for body in task.bodies if isinstance(task, Control) else ():
                for piece in body.returned:
                    self.users[piece].append(None)
        for piece in trace.body.returned:
            self.users[piece].append(None)

    def profile(self) -> MemoryProfile:
        body, donated = self.trace.body, donated_results(self.trace.function)
        self.storage.update((piece, self.allocate(piece)) for piece in body.arguments)
        kept = list(self.buffers)
        for index, (piece, storage) in enumerate(zip(body.returned, self.walk(body))):
            own = [buffer for buffer in storage if buffer.value is piece.value and buffer.start]
            if index not in donated:
                kept += own or self.allocate(piece)
            for buffer in own if index in donated else ():
                buffer.local_bytes = 0
        self.keep(kept)
        return MemoryProfile.of(self.buffers, self.steps)

    def step(self, op: Op, pieces: list[Piece]) -> list[Storage]:
        self.steps.append(op)
        self.now = now = self.now + 1
        inputs = [self.storage[piece] for piece in pieces]
        for storage in inputs:
            for buffer in storage:
                buffer.end = now
        return inputs

    def walk(self, body: Body) -> list[Storage]:
        for task in body.tasks:
            outputs = inputs = self.step(task.op, task.inputs)
            if isinstance(task, Compute):
                if (fused := self.fused_storage(task, inputs)) is not None:
                    outputs = [fused] * len(task.outputs)
                else:
                    outputs = [self.allocate(piece) if piece.value.type.rank else () for piece in task.outputs]
            elif isinstance(task, Reshard):
                (piece,) = task.outputs
                if task.route.replicates:
                    whole = piece.type.tensor.replicated
                    self.buffers.append(Buffer(piece.value, whole, piece.type.tensor.local_bytes(whole), self.now))
                outputs = [self.allocate(piece) if inputs[0] or task.route.collectives else ()]
            elif isinstance(task, Control):
                outputs = self.control(task, inputs)
            self.storage.update(zip(task.outputs, outputs))
        return self.step(body.terminator, body.returned)

    def control(self, task: Control, inputs: list[Storage]) -> list[Storage]:
        start, outputs, is_loop = self.now, inputs, task.op.name == ops.WHILE
        if is_loop:  # it works in place, on copies of its own
            carried = zip(inputs, task.outputs, task.bodies[1].arguments, task.bodies[1].returned)
            inputs = [storage if after is before else self.allocate(piece) for storage, piece, before, after in carried]
        for body in task.bodies:
            self.storage.update(zip(body.arguments, inputs))
            outputs = self.walk(body)
        if is_loop:
            self.keep(buffer for buffer in self.buffers if buffer.start <= start < buffer.end)
            self.keep(itertools.chain(*inputs))
        return inputs if is_loop else outputs

    def fused_storage(self, task: Compute, inputs: list[Storage]) -> Storage | None:
        """For a result that is never materialised, or is written into an operand: the buffers that stand for it."""
        signature = task.op.signature
        if task.decision.strategy.collectives or task.decision.partial:
            return None
        if signature.name == UPDATE_SLICE and inputs[0] and len(self.users[task.inputs[0]]) == 1:
            return inputs[0]
        is_view = signature.name in VIEWS or task.decision.site.is_merged_away
        if not is_view and not (
            signature.name in ops.CONSTANTS and getattr(signature.attributes["value"], "is_splat", False)
        ):
            if not signature.is_elementwise:
                return None
            user, *others = self.users[task.outputs[0]] or [None]
            if any(inputs) and (others or not isinstance(user, Compute) or user.op.name not in _FUSING):
                return None
        fused = inputs[0] if len(inputs) == 1 else tuple({buffer: None for storage in inputs for buffer in storage})
        return fused if len(fused) <= _MOST_FUSED_INPUTS else None

    def allocate(self, piece: Piece) -> Storage:
        self.buffers.append(Buffer(piece.value, piece.type.layout, piece.type.local_bytes, self.now))
        return (self.buffers[-1],)

    def keep(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            buffer.end = self.now
