"""Combines small collectives that do not depend on each other, so that they pay one fixed cost."""

from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.timing.jobs import Job
from shardfold.passes.partitioning.collectives import CollectiveKind

_COMBINED = (CollectiveKind.ALL_GATHER, CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER)
# XLA's defaults, for the results of one collective.
_MOST_BYTES = 30 * 2**20 + 7
_MOST_MEMBERS = 256


def combine(jobs: list[Job], hardware: Hardware, mesh: Mesh) -> list[Job]:
    """Returns the jobs that remain. Each collective joins the last of its kind, if that makes no cycle.

    Collectives are numbered so that each depends only on lower numbers, and a job's stamp is the highest that it
    depends on. That proves independence without a search.
    """
    kept: list[Job] = []
    last: dict[object, tuple[Job, float]] = {}  # with the bytes of its results
    joined: dict[Job, Job] = {}
    for job in jobs:
        job.needs = needs = [joined.get(each, each) for each in job.needs] if joined else job.needs
        stamp = -1
        for each in needs:
            each.waiting = 1
            stamp = max(stamp, each.stamp)
        job.stamp = job.position if job.transfers else stamp
        if job.transfers and (collective := job.transfers[0].collective).kind in _COMBINED:
            key = (collective.kind, collective.axes, job.transfers[0].value.type.element)
            host, size = last.get(key, (None, 0.0))
            size += collective.result_bytes
            is_independent = host and (stamp < host.stamp or not host.waiting)
            if host and is_independent and size <= _MOST_BYTES and len(host.transfers) < _MOST_MEMBERS:
                if not host.waiting:  # nothing has its number yet, so it can move down to here
                    host.stamp = host.position = job.position
                host.needs = host.needs + needs
                host.transfers += job.transfers
                host.seconds += job.seconds - hardware.link(collective.kind, collective.axes, mesh).latency
                joined[job], last[key] = host, (host, size)
                continue
            if collective.result_bytes <= _MOST_BYTES:
                last[key] = job, collective.result_bytes
        kept.append(job)
    return kept
