"""What the compiler made of a module, as plain data."""

from typing import NamedTuple

from shardfold.dialect.axes import Axes
from shardfold.passes.partitioning.collectives import CollectiveKind


class CompiledCollective(NamedTuple):
    """Those of one kind, group and size, over a whole step."""

    kind: CollectiveKind
    axes: Axes
    group_size: int
    operand_bytes: int  # of one, on one device
    times: int
    sent_bytes: int
    seconds: float


class Compiled(NamedTuple):
    """Per device and step. Memory and collectives are the compiler's own, and times are modelled from its schedule."""

    compiler: str  # such as "XLA's GPU compiler"
    peak_memory_bytes: int  # arguments, results and temporaries
    step_seconds: float
    compute_seconds: float  # for which each stream is busy
    communication_seconds: float
    flops: int
    collectives: tuple[CompiledCollective, ...]  # the slowest first

    @property
    def sent_bytes(self) -> int:
        return sum(each.sent_bytes for each in self.collectives)

    @property
    def collective_runs(self) -> int:
        return sum(each.times for each in self.collectives)
