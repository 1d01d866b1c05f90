"""The bytes that one device holds along a step, as its compiler would assign them."""

from shardfold.passes.cost.fusion import Fusion
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.memory import order
from shardfold.passes.cost.memory.assignment import assign
from shardfold.passes.cost.memory.profile import Buffer, MemoryProfile
from shardfold.passes.cost.timing.jobs import Job
from shardfold.passes.partitioning.trace import Body, Trace

__all__ = ["Buffer", "MemoryProfile", "memory_of"]


def memory_of(trace: Trace, fusion: Fusion, hardware: Hardware, schedules: dict[Body, list[Job]]) -> MemoryProfile:
    """`schedules` are those that overlap collectives with kernels, for the back ends that do."""
    back_end = hardware.back_end
    if back_end == "cpu":
        return assign(trace, fusion, back_end, order.breadth_first)
    roomy = assign(trace, fusion, back_end, lambda body: order.overlapped(body, schedules[body.source]))
    if roomy.peak_bytes <= hardware.memory:
        return roomy
    return min(roomy, assign(trace, fusion, back_end, order.frugal), key=lambda profile: profile.peak_bytes)
