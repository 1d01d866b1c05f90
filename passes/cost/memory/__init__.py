"""The bytes that one device holds along a step, as its compiler would assign them. docs/memory.md has the outline."""

from shardfold.passes.cost.fusion import Fusion
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.memory import order
from shardfold.passes.cost.memory.assignment import assign
from shardfold.passes.cost.memory.profile import Buffer, MemoryProfile, Purpose
from shardfold.passes.cost.memory.rematerialization import rematerialized
from shardfold.passes.cost.timing.jobs import Job
from shardfold.passes.partitioning.trace import Body, Trace

__all__ = ["Buffer", "MemoryProfile", "Purpose", "memory_of"]

# Fitted to XLA's GPU compiler. It packs a few large temporaries exactly. Among many it leaves holes, and its fusions
# keep more for the backward pass than ours.
_PACKED_EXACTLY = 8
_SLACK_OF_THE_REST = 0.3
_MOST_SLACK = 0.12  # of all the temporaries
# Fusion follows the GPU's rules. The CPU's keep more in memory.
_LEAST_CPU_SLACK = 0.1

# Fitted likewise. To overlap, it holds a few of the largest temporaries for longer. In a deep model it also puts off
# some of the weights' gradients, where the schedule that we time puts off all.
_HELD_FOR_OVERLAP = 4
_SHARE_PUT_OFF = 0.25

_SCHEDULED_SHARE = 0.95  # of its limit, that XLA's scheduler lets itself use


def memory_of(trace: Trace, fusion: Fusion, hardware: Hardware, schedules: dict[Body, list[Job]]) -> MemoryProfile:
    """`schedules` are those that overlap collectives with kernels, for the back ends that do."""
    back_end = hardware.back_end
    if back_end == "cpu":
        return _with_slack(assign(trace, fusion, back_end, order.breadth_first), _LEAST_CPU_SLACK)
    roomy = _overlapped(trace, fusion, back_end, schedules)
    # The GPU's compiler also tries to make room, but fails too often to count on.
    if back_end == "gpu" or roomy.peak_bytes <= hardware.memory:
        return roomy
    aim = _SCHEDULED_SHARE * hardware.memory
    lean = rematerialized(assign(trace, fusion, back_end, order.frugal), aim)
    # It gives up no more overlap than it must, and so uses what room there is.
    return min(roomy, lean.with_slack(aim - lean.peak_bytes), key=lambda profile: profile.peak_bytes)


def _overlapped(trace: Trace, fusion: Fusion, back_end: str, schedules: dict[Body, list[Job]]) -> MemoryProfile:
    scheduled = assign(trace, fusion, back_end, lambda body: order.overlapped(body, schedules[body.source]))
    sizes = _temporaries(scheduled)
    allowed = _HELD_FOR_OVERLAP * max(sizes, default=0)
    if sum(sizes) <= 2 * allowed:  # a shallow model, which spares us a second assignment
        return _with_slack(scheduled)
    plain, roomy = assign(trace, fusion, back_end, lambda body: body.kernels), _with_slack(scheduled)
    beyond = roomy.peak_bytes - plain.peak_bytes - allowed
    return plain.with_slack(allowed + _SHARE_PUT_OFF * beyond) if beyond > 0 else roomy


def _with_slack(profile: MemoryProfile, least_share: float = 0) -> MemoryProfile:
    sizes = _temporaries(profile)
    fitted = min(_SLACK_OF_THE_REST * sum(sizes[_PACKED_EXACTLY:]), _MOST_SLACK * sum(sizes))
    return profile.with_slack(max(fitted, least_share * sum(sizes)))


def _temporaries(profile: MemoryProfile) -> list[float]:
    """Their sizes at the peak, largest first."""
    return [buffer.local_bytes for buffer in profile.live_at_peak() if buffer.start]
