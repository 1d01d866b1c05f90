"""Makes room as XLA does when a program is too large: it drops idle buffers, and makes them again when needed."""

import bisect

from shardfold.passes.cost.memory.profile import Buffer, MemoryProfile

_MOST_ROUNDS = 8  # each lowers one peak, and takes linear time


def rematerialized(profile: MemoryProfile, limit: float) -> MemoryProfile:
    """Repeats single kernels, whose inputs are there in any case. It changes the profile's buffers."""
    for _ in range(_MOST_ROUNDS):
        excess, repeats = profile.peak_bytes - limit, []
        for buffer in profile.live_at_peak() if excess > 0 else ():
            if excess > 0 and (repeat := _dropped(buffer, profile.peak_step)):
                repeats.append(repeat)
                excess -= repeat.local_bytes
        if not repeats:
            break
        profile = MemoryProfile.of(profile.buffers + repeats, profile.steps, profile.host_bytes)
    return profile


def _dropped(buffer: Buffer, step: int) -> Buffer | None:
    """Ends the buffer before that step if it can be made again afterwards, and returns the new one."""
    uses = buffer.uses
    at = bisect.bisect_left(uses, step)
    if buffer.sources is None or not 0 < at < len(uses) or uses[at] == step:
        return None
    if any(source.end < uses[at] or source.is_overwritten for source in buffer.sources):
        return None
    for source in buffer.sources:
        bisect.insort(source.uses, uses[at])
    repeat = Buffer(buffer.value, buffer.layout, buffer.local_bytes, uses[at])
    repeat.end, repeat.uses, repeat.sources = buffer.end, uses[at:], buffer.sources
    buffer.end, buffer.uses = uses[at - 1], uses[:at]
    return repeat
