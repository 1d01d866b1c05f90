"""A plan as plain data, which refers to no module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout


class Boundary(NamedTuple):
    """An argument or a result of the program."""

    name: str
    type: str
    layout: Layout
    memory_kind: str | None = None


class Move(NamedTuple):
    """One reshard on an operand's way to its op."""

    layout: Layout
    hoisted: int = 0  # out of how many of the regions around the op


class Decision(NamedTuple):
    """What a plan says of one op. A layout is None for a value that it leaves alone."""

    results: tuple[Layout | None, ...] = ()
    arguments: tuple[Layout | None, ...] = ()  # of its body, or of the function that it calls
    moves: tuple[tuple[int, tuple[Move, ...]], ...] = ()  # by operand
    constants: tuple[tuple[int, Layout], ...] = ()  # the operands made for it alone, if it is an island or a loop
    is_island: bool = False


class Promise(NamedTuple):
    """Per device and step. The time is modelled."""

    step_seconds: float
    sent_bytes: int
    peak_memory_bytes: int


class Tracing(NamedTuple):
    """How JAX traced the function, so that it can do so again."""

    version: str
    platform: str
    donate_argnums: tuple[int, ...]
    explicit_axes: tuple[str, ...]
    argument_types: tuple[Layout, ...]  # the Explicit axes in each argument's type; empty if the mesh has none


@dataclass(frozen=True, repr=False)
class PlanRecord:
    mesh: Mesh
    hardware: Mapping[str, Any]  # as in a hardware file
    rules: Mapping[str, str]  # the user's
    original: Promise
    promise: Promise
    boundary_only: Promise  # with the layouts of the arguments and results, and the rest left to XLA
    ignored_annotations: bool  # those inside the program
    is_planned: bool  # if not, there are no decisions, and the program's annotations are propagated
    arguments: tuple[Boundary, ...]
    results: tuple[Boundary, ...]
    ops: tuple[tuple[str, Decision], ...]  # by the lines of the program's listing
    is_one_island: bool = False  # we partition all of the program
    tracing: Tracing | None = None

    @property
    def boundary_share(self) -> float | None:
        """Of the modelled saving in time, the share that the arguments' and results' layouts bring alone."""
        saving = self.original.step_seconds - self.promise.step_seconds
        return (self.original.step_seconds - self.boundary_only.step_seconds) / saving if saving > 0 else None
