"""A job is a kernel, a collective or a loop, with its modelled time and the jobs that it waits for."""

from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.fusion import FusedBody, Kernel, Role
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.timing.roofline import kernel_seconds
from shardfold.passes.cost.timing.transfers import Transfer, transfers_of
from shardfold.passes.partitioning.manual import WRITTEN_COLLECTIVES
from shardfold.passes.partitioning.trace import Compute, Piece


class Job:
    __slots__ = ("exposed", "kernel", "level", "needs", "position", "rank", "seconds", "transfers", "waiting")

    def __init__(self, kernel: Kernel, needs: list["Job"], seconds: float, position: int) -> None:
        self.kernel, self.needs, self.seconds, self.position = kernel, needs, seconds, position
        self.transfers: list[Transfer] = []  # of a collective; several once it is combined with others
        self.exposed = 0.0  # the seconds of a collective that no kernel hides
        self.level = self.rank = self.waiting = 0  # scratch space for combining and scheduling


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
        if not transfers or (isinstance(task, Compute) and task.op.signature.label not in WRITTEN_COLLECTIVES):
            jobs.append(Job(kernel, needs, kernel_seconds(kernel, hardware), len(jobs)))
        for piece in kernel.outputs:
            makers[piece] = jobs[-1]
    return jobs
