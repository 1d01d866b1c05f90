"""Times a whole step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.fusion import FusedBody
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.timing.combining import combine
from shardfold.passes.cost.timing.jobs import Job, jobs_of
from shardfold.passes.cost.timing.scheduler import schedule
from shardfold.passes.cost.timing.transfers import Transfer, transfers_of
from shardfold.passes.graph.nodes import Op
from shardfold.passes.graph.trips import Times
from shardfold.passes.partitioning.strategy import compute_seconds
from shardfold.passes.partitioning.trace import Body, Compute, Control, Trace


class Span(NamedTuple):
    """A stretch of one stream. A loop shows as one trip, stretched to the time of all."""

    start: float
    seconds: float
    op: Op
    transfer: Transfer | None = None  # None for a kernel; the first, if several are combined
    exposed_seconds: float = 0  # at its end


@dataclass
class Timing:
    """Of a step, in modelled seconds."""

    flops: float = 0
    compute_seconds: float = 0
    transfers: list[Transfer] = field(default_factory=list)  # in the trace's order

    def spans(self) -> Iterator[Span]:
        return iter(())


class SerialTiming(Timing):
    """Each op by itself, with nothing fused or overlapped."""

    def __init__(self, trace: Trace, hardware: Hardware) -> None:
        super().__init__()
        self._trace, self._hardware = trace, hardware
        self._known: dict[int, float] = {}
        for task, times in trace.body.walk():
            if isinstance(task, Compute):
                self.flops += task.decision.strategy.flops * times
                self.compute_seconds += self._seconds(task) * times
                if not task.decision.strategy.collectives:
                    continue
            for transfer in transfers_of(task) if times else ():
                seconds = hardware.seconds(transfer.collective, trace.mesh)
                self.transfers.append(transfer.timed(times, seconds, seconds))

    def _seconds(self, task: Compute) -> float:
        decision = task.decision
        if (seconds := self._known.get(id(decision))) is None:
            seconds = self._known[id(decision)] = compute_seconds(decision.site, decision.strategy, self._hardware)
        return seconds

    def spans(self) -> Iterator[Span]:
        now, transfers = 0.0, iter(self.transfers)
        for task, times in self._trace.body.walk():
            for _, transfer in zip(transfers_of(task) if times else (), transfers):
                yield Span(now, transfer.seconds, task.op, transfer, transfer.seconds)
                now += transfer.seconds
            if isinstance(task, Compute) and (seconds := self._seconds(task) * times):
                yield Span(now, seconds, task.op)
                now += seconds


class OverlappedTiming(Timing):
    """Fused kernels on one stream, and combined collectives on another."""

    def __init__(self, body: FusedBody, mesh: Mesh, hardware: Hardware) -> None:
        super().__init__()
        self._mesh, self._hardware = mesh, hardware
        self._inner: dict[Job, list[Job]] = {}  # of each loop or branch, in the order in which they start
        self.schedules: dict[Body, list[Job]] = {}
        self._order = self._schedule(body)
        self._add(self._order, 1)

    def _schedule(self, body: FusedBody) -> list[Job]:
        jobs, barriers = jobs_of(body, self._hardware, self._mesh), set()
        for job in jobs:
            if job.kernel.bodies:
                orders = [self._schedule(each) for each in job.kernel.bodies]
                is_loop = job.kernel.task.op.name == ops.WHILE
                self._inner[job] = inner = orders[0] + orders[1] if is_loop else max(orders, key=_length)
                job.seconds = _length(inner) * _trips(job)
                if any(each.transfers or each in self._inner for each in inner):
                    barriers.add(job)
        order = self.schedules[body.source] = schedule(combine(jobs, self._hardware, self._mesh), barriers)
        return order

    def _add(self, order: list[Job], times: Times) -> None:
        for job in sorted(order, key=lambda job: job.position) if times else ():
            if job.transfers:
                alone = [self._hardware.seconds(each.collective, self._mesh) for each in job.transfers]
                whole = sum(alone) or 1
                for transfer, seconds in zip(job.transfers, alone):
                    share = seconds / whole
                    self.transfers.append(transfer.timed(times, job.seconds * share, job.exposed * share))
            elif job in self._inner:
                self._add(self._inner[job], times * _trips(job))
            else:
                self.compute_seconds += job.seconds * times
                if isinstance(task := job.kernel.product or job.kernel.task, Compute):
                    self.flops += task.decision.strategy.flops * times

    def spans(self) -> Iterator[Span]:
        return self._spans(self._order, 0, 1)

    def _spans(self, order: list[Job], now: float, times: Times) -> Iterator[Span]:
        links_free = wait = 0.0  # the device waits once the kernels beside the collective have run
        for job in order:
            seconds, op = job.seconds * times, (job.kernel.product or job.kernel.task).op
            if job.transfers or now + wait >= links_free * (1 - 1e-9):
                now, wait = now + wait, 0.0
            if job.transfers:
                links_free, wait = now + seconds, job.exposed * times
                yield Span(now, seconds, op, job.transfers[0], wait)
                continue
            if job in self._inner:
                yield from self._spans(self._inner[job], now, times * _trips(job))
            elif seconds:
                yield Span(now, seconds, op)
            now += seconds


def _length(order: list[Job]) -> float:
    return sum([job.exposed if job.transfers else job.seconds for job in order])


def _trips(job: Job) -> Times:
    task = job.kernel.task
    return task.trips if isinstance(task, Control) else 1
