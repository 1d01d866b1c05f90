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
    jobs = _depth_first(jobs)
    depths: dict[Job, float] = {}  # the most seconds of collectives on any path to it, with its own
    for rank, job in enumerate(jobs):
        job.rank = rank
        depth = max([depths[each] for each in job.needs], default=0)
        depths[job] = depth + job.seconds if job.transfers or job in barriers else depth
    # Heaps of the jobs whose users are all placed. The latest goes first, and among collectives the deepest.
    kernels: list[int] = []
    blocked: list[int] = []
    collectives: list[tuple[float, int]] = []
    order: list[Job] = []

    def release(job: Job) -> None:
        if job.transfers:
            heapq.heappush(collectives, (-depths[job], -job.rank))
        else:
            heapq.heappush(blocked if job in barriers else kernels, -job.rank)

    def place(job: Job) -> None:
        order.append(job)
        for each in job.needs:
            each.waiting -= 1
            if not each.waiting:
                release(each)

    for job in jobs:
        if not job.waiting:
            release(job)
    while collectives or kernels or blocked:
        job = jobs[-(heapq.heappop(collectives)[1] if collectives else heapq.heappop(kernels or blocked))]
        if job.transfers:
            left = job.seconds
            while kernels and left > 0:
                place(beside := jobs[-heapq.heappop(kernels)])
                left -= beside.seconds
            job.exposed = max(left, 0)
        place(job)
    order.reverse()
    return order


def _depth_first(jobs: list[Job]) -> list[Job]:
    """The order that the scheduler starts from: each job just before its first user. Also counts the users of each."""
    for job in jobs:
        for each in job.needs:
            each.waiting += 1
    order: list[Job] = []
    seen: set[Job] = set()
    for root in sorted([job for job in jobs if not job.waiting], key=lambda job: job.position):
        path = [(root, iter(root.needs))]
        while path:
            for each in path[-1][1]:
                if each not in seen:
                    seen.add(each)
                    path.append((each, iter(each.needs)))
                    break
            else:
                order.append(path.pop()[0])
    return order
