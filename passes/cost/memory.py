"""Estimates the bytes that one device holds along a program, taken in text order."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from shardfold.dialect.sharding import Layout
from shardfold.passes.graph.nodes import Value


class Buffer:
    """A value in one layout. It lives from step `start` to step `end`, both included."""

    __slots__ = ("end", "is_scratch", "layout", "local_bytes", "start", "value")

    def __init__(
        self, value: Value, layout: Layout, local_bytes: float, start: int, *, is_scratch: bool = False
    ) -> None:
        self.value, self.layout, self.local_bytes = value, layout, local_bytes
        self.start = self.end = start
        self.is_scratch = is_scratch  # holds an op's result before it is summed or resharded


Storage = tuple[Buffer, ...]
"""What must stay in memory for a value to be read: its buffer, or for a fused value those of its inputs."""


class MemoryProfile(NamedTuple):
    held_bytes: list[float]  # at each step
    peak_step: int
    buffers: list[Buffer]

    @classmethod
    def of(cls, buffers: list[Buffer], step_count: int) -> "MemoryProfile":
        changes = [0.0] * (step_count + 2)
        for buffer in buffers:
            changes[buffer.start] += buffer.local_bytes
            changes[buffer.end + 1] -= buffer.local_bytes
        held = list(itertools.accumulate(changes[:-1]))
        return cls(held, held.index(max(held)), buffers)

    @property
    def peak_bytes(self) -> int:
        return round(self.held_bytes[self.peak_step])

    def live_at_peak(self) -> list[Buffer]:
        """Largest first."""
        live = [buffer for buffer in self.buffers if buffer.start <= self.peak_step <= buffer.end]
        return sorted(live, key=lambda buffer: -buffer.local_bytes)


def keep_until(storage: Iterable[Buffer], step: int) -> None:
    for buffer in storage:
        buffer.end = step
