"""The orders in which compilers run the kernels of one body."""

import heapq

from shardfold.passes.cost.fusion import FusedBody, Kernel, Role
from shardfold.passes.cost.timing.jobs import Job
from shardfold.passes.partitioning.trace import Piece

_TRIFLING_BYTES = 1 << 20

Order = list[Kernel]
"""A collective that runs beside other kernels is listed twice: where it starts, and where it is done."""


def overlapped(body: FusedBody, jobs: list[Job]) -> Order:
    """That of the latency-hiding scheduler, whose jobs these are, in the order of their starts."""
    kernels, positions = body.kernels, {kernel: at for at, kernel in enumerate(body.kernels)}
    earlier, later = _dependencies(body, _makers(body))
    waiting, started, order = list(map(len, earlier)), [False] * len(kernels), Order()
    prompt = _prompt_kernels(body)

    def start(wanted: int) -> None:
        pending = [wanted]
        while pending:
            at = pending[-1]
            if waiting[at]:  # a collective that was combined with another has no job, and runs when it is needed
                pending += [each for each in earlier[at] if not started[each]]
            elif not started[pending.pop()]:
                started[at] = True
                order.append(kernels[at])
                for each in later[at]:
                    waiting[each] -= 1
                    if not waiting[each] and kernels[each] in prompt and kernels[at] is not flying:
                        pending.append(each)

    flying, left = None, 0.0
    for job in jobs:
        if flying and (job.transfers or left <= 0):
            order.append(flying)
            flying = None
        left -= job.seconds
        if job.transfers and not started[positions[job.kernel]]:
            flying, left = job.kernel, (job.seconds - job.exposed) * (1 - 1e-9)
        start(positions[job.kernel])
    order += [flying] if flying else []
    for at in range(len(kernels)):
        start(at)
    return order


def _prompt_kernels(body: FusedBody) -> set[Kernel]:
    """Those that run as soon as they can: reductions that XLA fuses with a sibling, and the trifles between them."""
    prompt, reduced = set[Kernel](), set[tuple[Piece, int]]()
    for kernel in body.kernels:
        if kernel.role is Role.REDUCTION and not kernel.product:
            size = kernel.task.outputs[0].value.type.element_count
            siblings = {(piece, size) for piece in kernel.inputs if piece.type.local_bytes > _TRIFLING_BYTES}
            if not reduced.isdisjoint(siblings):
                prompt.add(kernel)
            reduced |= siblings
        if not kernel.bodies and all(p.type.local_bytes <= _TRIFLING_BYTES for p in (*kernel.inputs, *kernel.outputs)):
            prompt.add(kernel)
    return prompt


def breadth_first(body: FusedBody) -> Order:
    """Each kernel as soon as its inputs exist, which gives the CPU's threads the most to do at once."""
    earlier, later = _dependencies(body, _makers(body))
    waiting = list(map(len, earlier))
    order = [at for at, count in enumerate(waiting) if not count]
    for at in order:
        for each in later[at]:
            waiting[each] -= 1
            if not waiting[each]:
                order.append(each)
    return [body.kernels[at] for at in order]


def frugal(body: FusedBody) -> Order:
    """A kernel that frees as much as it takes runs at once, and any other only when its result is needed."""
    kernels, makers = body.kernels, _makers(body)
    earlier, later = _dependencies(body, makers)
    turn = _turns_on_demand(earlier, later)
    readers: dict[Piece, set[int]] = {piece: set() for piece in makers.keys() - set(body.returned)}
    for at, kernel in enumerate(kernels):
        for piece in kernel.inputs:
            if piece in readers:
                readers[piece].add(at)
    growth = [sum([piece.type.local_bytes for piece in kernel.outputs]) for kernel in kernels]
    for piece, remaining in readers.items():
        if len(remaining) == 1:
            growth[min(remaining)] -= piece.type.local_bytes
    waiting = list(map(len, earlier))
    ready = [(growth[at] > 0, turn[at], at) for at, count in enumerate(waiting) if not count]
    heapq.heapify(ready)
    order: dict[int, None] = {}
    while ready:
        if (at := heapq.heappop(ready)[2]) in order:
            continue
        order[at], changed = None, later[at][:]
        for each in changed:
            waiting[each] -= 1
        for piece in kernels[at].inputs:
            remaining = readers.get(piece, set())
            remaining.discard(at)
            if len(remaining) == 1:
                changed += remaining
                growth[changed[-1]] -= piece.type.local_bytes
        for each in changed:
            if not waiting[each]:
                heapq.heappush(ready, (growth[each] > 0, turn[each], each))
    return [kernels[at] for at in order]


def _makers(body: FusedBody) -> dict[Piece, int]:
    return {piece: at for at, kernel in enumerate(body.kernels) for piece in kernel.outputs}


def _dependencies(body: FusedBody, makers: dict[Piece, int]) -> tuple[list[list[int]], list[list[int]]]:
    """For each kernel, the positions of those that it reads from, and of those that read from it."""
    earlier = [list({makers[piece]: 0 for piece in kernel.inputs if piece in makers}) for kernel in body.kernels]
    later: list[list[int]] = [[] for _ in earlier]
    for at, needed in enumerate(earlier):
        for each in needed:
            later[each].append(at)
    return earlier, later


def _turns_on_demand(earlier: list[list[int]], later: list[list[int]]) -> dict[int, int]:
    """Depth first from the results. The longest chain goes first, so that the others wait for it unmade."""
    depth: list[int] = []
    for needed in earlier:
        depth.append(1 + max([depth[each] for each in needed], default=0))
    stack = sorted([at for at in reversed(range(len(later))) if not later[at]], key=depth.__getitem__)
    turns: dict[int, int] = {}
    entered: set[int] = set()
    while stack:
        if (at := stack[-1]) in entered:
            turns.setdefault(stack.pop(), len(turns))
        else:
            entered.add(at)
            stack += sorted([each for each in earlier[at] if each not in entered], key=depth.__getitem__)
    return turns
