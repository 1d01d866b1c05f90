"""A job is a kernel, a collective or a loop, with its modelled time and the jobs that it waits for."""

from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.fusion import FusedBody, Kernel, Role
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.timing.transfers import Transfer, transfers_of
from shardfold.passes.partitioning.manual import WRITTEN_COLLECTIVES
from shardfold.passes.partitioning.strategies.indexing import UPDATE_SLICE
from shardfold.passes.partitioning.trace import Compute, Piece


class Job:
    __slots__ = ("depth", "exposed", "kernel", "needs", "position", "seconds", "stamp", "transfers", "waiting")

    def __init__(self, kernel: Kernel, needs: list["Job"], seconds: float, position: int) -> None:
        self.kernel, self.needs, self.seconds, self.position = kernel, needs, seconds, position
        self.transfers: list[Transfer] = []  # of a collective; several once it is combined with others
        self.exposed = 0.0  # the seconds of a collective that no kernel hides
        # Scratch space for combining and scheduling.
        self.stamp = self.waiting = 0
        self.depth = 0.0


def jobs_of(body: FusedBody, hardware: Hardware, mesh: Mesh) -> list[Job]:
    """In the trace's order. Those of control flow have no time yet."""
    jobs: list[Job] = []
    makers: dict[Piece, Job] = {}
    for kernel in body.kernels:
        needs, task = [makers[piece] for piece in kernel.inputs if piece in makers], kernel.task
        transfers = transfers_of(task) if kernel.role is Role.COLLECTIVE else []
        for transfer in transfers:
            jobs.append(job := Job(kernel, needs, hardware.seconds(transfer.collective, mesh), len(jobs)))
            job.transfers, needs = [transfer], [job]
        if not transfers or (isinstance(task, Compute) and task.op.name not in WRITTEN_COLLECTIVES):
            jobs.append(Job(kernel, needs, kernel_seconds(kernel, hardware), len(jobs)))
        for piece in kernel.outputs:
            makers[piece] = jobs[-1]
    return jobs


def kernel_seconds(kernel: Kernel, hardware: Hardware) -> float:
    if kernel.role is Role.CONTROL:
        return 0
    task = kernel.product or kernel.task
    if not isinstance(task, Compute) or not task.decision.strategy.flops:
        return hardware.light_kernel_latency + hardware.compute_seconds(0, _touched_bytes(kernel))
    site, strategy = task.decision.site, task.decision.strategy
    touched = _touched_bytes(kernel) if kernel.product else strategy.touched_bytes
    return hardware.kernel_latency + hardware.compute_seconds(strategy.flops, touched, site.tensors[0].element)


def _touched_bytes(kernel: Kernel) -> float:
    task, touched = kernel.task, 0.0
    if kernel.role is Role.OPAQUE and isinstance(task, Compute) and task.decision.site.rule.work:
        return task.decision.strategy.touched_bytes
    for piece, share in kernel.inputs.items():
        touched += piece.type.local_bytes * share
    if kernel.role is Role.UPDATE:
        return touched + task.inputs[1 if task.op.name == UPDATE_SLICE else 2 * len(task.outputs)].type.local_bytes
    for piece in kernel.outputs:
        touched += piece.type.local_bytes
    return touched
