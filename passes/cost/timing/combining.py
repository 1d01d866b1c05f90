"""Combines small collectives that do not depend on each other, so that they pay one fixed cost.

A job's level is the most collectives on any path to it. Those of one level are independent, and combining them makes no
cycle. Gathers are levelled from the start of a body, which joins those of weights; sums from its end, for gradients.
"""

from collections.abc import Iterable

from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.timing.jobs import Job
from shardfold.passes.partitioning.collectives import CollectiveKind

_GATHERS, _SUMS = (CollectiveKind.ALL_GATHER,), (CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER)
# XLA's defaults, for the results of one collective.
_MOST_BYTES = 30 * 2**20 + 7
_MOST_MEMBERS = 256


def combine(jobs: list[Job], hardware: Hardware, mesh: Mesh) -> list[Job]:
    """Returns the jobs that remain."""
    collectives = [job for job in jobs if job.transfers]
    if len(collectives) < 2:
        return jobs
    for job in jobs:
        job.level = max([each.level for each in job.needs], default=0) + bool(job.transfers)
    jobs = _without(jobs, _join(collectives, _GATHERS, hardware, mesh))
    jobs.sort(key=lambda job: 2 * job.level - bool(job.transfers))  # each after what it needs, again
    for job in jobs:
        job.level = 0
    for job in reversed(jobs):
        level = job.level + bool(job.transfers)
        for each in job.needs:
            each.level = max(each.level, level)
    return _without(jobs, _join(reversed(collectives), _SUMS, hardware, mesh))


def _join(
    collectives: Iterable[Job], kinds: tuple[CollectiveKind, ...], hardware: Hardware, mesh: Mesh
) -> dict[Job, Job]:
    """Each joins the last one that is like it, until that is full. Returns the one that each has joined."""
    hosts: dict[object, tuple[Job, float]] = {}  # with the bytes of its results
    joined: dict[Job, Job] = {}
    for job in collectives:
        collective = job.transfers[0].collective
        if collective.kind not in kinds or collective.result_bytes > _MOST_BYTES:
            continue
        key = (collective.kind, collective.axes, job.transfers[0].value.type.element, job.level)
        host, size = hosts.get(key, (None, 0.0))
        if host is None or size + collective.result_bytes > _MOST_BYTES or len(host.transfers) == _MOST_MEMBERS:
            host, size = job, 0
        else:
            host.needs = host.needs + job.needs
            host.transfers += job.transfers
            host.seconds += job.seconds - hardware.link(collective.kind, collective.axes, mesh).latency
            joined[job] = host
        hosts[key] = host, size + collective.result_bytes
    return joined


def _without(jobs: list[Job], joined: dict[Job, Job]) -> list[Job]:
    for job in jobs if joined else ():
        job.needs = [joined.get(each, each) for each in job.needs]
    return [job for job in jobs if job not in joined]
