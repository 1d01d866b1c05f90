"""Buffers, and the bytes that they hold along a step."""

import enum
import itertools
from typing import NamedTuple

from shardfold.dialect.sharding import Layout
from shardfold.passes.graph.nodes import Op, Value


class Purpose(enum.StrEnum):
    TENSOR = "tensor"
    SCRATCH = "scratch"  # of the kernel that makes the value
    SLACK = "slack"  # of the whole step; its value means nothing


class Buffer:
    """Room for a value in one layout, and for whatever overwrites it. It lives from step `start` to step `end`."""

    __slots__ = (
        "end",
        "is_overwritten",
        "is_reserved",
        "is_writable",
        "layout",
        "local_bytes",
        "purpose",
        "sources",
        "start",
        "unread",
        "uses",
        "value",
    )

    def __init__(
        self, value: Value, layout: Layout, local_bytes: float, start: int, purpose: Purpose = Purpose.TENSOR
    ) -> None:
        self.value, self.layout, self.local_bytes, self.purpose = value, layout, local_bytes, purpose
        self.start = self.end = start
        self.uses = [start]  # the steps that write or read it
        self.sources: list[Buffer] | None = None  # from which a cheap kernel could make it again
        self.is_overwritten = False
        # While buffers are being assigned:
        self.unread = 0  # the reads that are still to come
        self.is_writable = True
        self.is_reserved = False  # for an argument, a result, or what a loop carries


class MemoryProfile(NamedTuple):
    steps: list[Op]  # for whose sake each is taken
    held_bytes: list[float]  # on the device, at each step
    peak_step: int
    buffers: list[Buffer]
    host_bytes: int = 0  # the most that the host holds for this device

    @classmethod
    def of(cls, buffers: list[Buffer], steps: list[Op], host_bytes: int = 0) -> "MemoryProfile":
        changes = [0.0] * (max(1, len(steps)) + 1)
        for buffer in buffers:
            changes[buffer.start] += buffer.local_bytes
            changes[buffer.end + 1] -= buffer.local_bytes
        held = list(itertools.accumulate(changes[:-1]))
        return cls(steps, held, held.index(max(held)), buffers, host_bytes)

    @property
    def peak_bytes(self) -> int:
        return round(self.held_bytes[self.peak_step])

    def live_at_peak(self) -> list[Buffer]:
        """Largest first."""
        live = [buffer for buffer in self.buffers if buffer.start <= self.peak_step <= buffer.end]
        return sorted(live, key=lambda buffer: -buffer.local_bytes)

    def with_slack(self, slack_bytes: float) -> "MemoryProfile":
        if (size := int(slack_bytes)) <= 0:
            return self
        slack = Buffer(self.buffers[0].value, (), size, 0, Purpose.SLACK)
        slack.end = len(self.held_bytes) - 1
        return self._replace(held_bytes=[held + size for held in self.held_bytes], buffers=[*self.buffers, slack])
