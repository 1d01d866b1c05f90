"""Orders the jobs of one body as XLA's latency-hiding scheduler does.

It works from the end backwards, with one collective in flight. A collective is awaited as late as possible, and then
takes whatever kernels are free to run beside it until they cover its time. It never looks ahead, so of several
collectives that one product needs, most find nothing to hide behind.
"""

import heapq

from shardfold.passes.cost.timing.jobs import Job


def schedule(jobs: list[Job], barriers: set[Job]) -> list[Job]:
    """Returns them in the order of their starts, and sets how much of each collective is exposed.

    `barriers` are the loops and branches with collectives of their own, which no other can run beside.
    """
    for job in jobs:
        job.waiting = 0
    for job in jobs:
        for each in job.needs:
            each.waiting += 1
    by_position = {job.position: job for job in jobs}
    kernels: list[int] = []
    collectives: list[int] = []
    blocked: list[int] = []

    def release(job: Job) -> None:
        heapq.heappush(collectives if job.transfers else blocked if job in barriers else kernels, -job.position)

    def place(job: Job) -> None:
        order.append(job)
        for each in job.needs:
            each.waiting -= 1
            if not each.waiting:
                release(each)

    order: list[Job] = []
    for job in jobs:
        if not job.waiting:
            release(job)
    while ready := collectives or (blocked if blocked and (not kernels or blocked[0] < kernels[0]) else kernels):
        job = by_position[-heapq.heappop(ready)]
        if job.transfers:
            left = job.seconds
            while kernels and left > 0:
                place(beside := by_position[-heapq.heappop(kernels)])
                left -= beside.seconds
            job.exposed = max(left, 0)
        place(job)
    order.reverse()
    return order
