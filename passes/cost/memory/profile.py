"""Buffers, and the bytes that they hold along a step."""

import itertools
from typing import NamedTuple

from shardfold.passes.graph.nodes import Op
from shardfold.passes.partitioning.trace import Piece


class Buffer:
    """Room for a value in one layout, and for whatever overwrites it. It lives from step `start` to step `end`."""

    __slots__ = ("end", "is_reserved", "is_writable", "layout", "local_bytes", "start", "unread", "value")

    def __init__(self, piece: Piece, local_bytes: float, start: int) -> None:
        self.value, self.layout, self.local_bytes = piece.value, piece.type.layout, local_bytes
        self.start = self.end = start
        # While buffers are being assigned:
        self.unread = 0  # the reads that are still to come
        self.is_writable = True
        self.is_reserved = False  # for a result, or for what a loop carries


class MemoryProfile(NamedTuple):
    steps: list[Op]  # for whose sake each is taken
    held_bytes: list[float]  # on the device, at each step
    peak_step: int
    buffers: list[Buffer]
    host_bytes: int = 0  # the most that the host holds for this device

    @classmethod
    def of(cls, buffers: list[Buffer], steps: list[Op], on_host: list[Buffer] | None = None) -> "MemoryProfile":
        held = _held_bytes(buffers, len(steps))
        host_bytes = round(max(_held_bytes(on_host, len(steps)))) if on_host else 0
        return cls(steps, held, held.index(max(held)), buffers, host_bytes)

    @property
    def peak_bytes(self) -> int:
        return round(self.held_bytes[self.peak_step])

    def live_at_peak(self) -> list[Buffer]:
        """Largest first."""
        live = [buffer for buffer in self.buffers if buffer.start <= self.peak_step <= buffer.end]
        return sorted(live, key=lambda buffer: -buffer.local_bytes)


def _held_bytes(buffers: list[Buffer], step_count: int) -> list[float]:
    changes = [0.0] * (max(1, step_count) + 1)
    for buffer in buffers:
        changes[buffer.start] += buffer.local_bytes
        changes[buffer.end + 1] -= buffer.local_bytes
    return list(itertools.accumulate(changes[:-1]))
