"""Results have their memory for the whole step. Until one is written, the CPU keeps temporaries in it."""

import bisect

from shardfold.passes.cost.memory.profile import Buffer

_MOST_TRIES = 8  # for each temporary, which keeps this linear


def lend(results: list[Buffer], temporaries: list[Buffer]) -> None:
    """Takes the bytes from the temporaries that fit, largest first."""
    lenders = sorted(results, key=lambda result: -result.local_bytes)
    # For each, the steps at which it is in use, as sorted spans.
    busy = [[(result.start, result.end)] for result in lenders]
    large_enough = turn = 0
    for buffer in sorted(temporaries, key=lambda each: -each.local_bytes) if lenders else ():
        while large_enough < len(lenders) and lenders[large_enough].local_bytes >= buffer.local_bytes:
            turn, large_enough = large_enough, large_enough + 1
        for _ in range(min(_MOST_TRIES, large_enough)):
            spans = busy[turn]
            at = bisect.bisect(spans, (buffer.start, buffer.end))
            if at < len(spans) and buffer.end < spans[at][0] and (not at or spans[at - 1][1] < buffer.start):
                spans.insert(at, (buffer.start, buffer.end))
                buffer.local_bytes = 0
                break
            turn = (turn - 1) % large_enough
