"""What a rewrite did, as plain data that outlives the graph."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shardfold.dialect.diagnostics import Place
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.cost.estimate import Estimate
from shardfold.passes.planning.saved.decisions import Decisions


class Figures(NamedTuple):
    """Per device and step. The times are modelled."""

    step_seconds: float
    communication_seconds: float
    sent_bytes: int
    flops: int
    peak_memory_bytes: int

    @classmethod
    def of(cls, total: Estimate) -> "Figures":
        sent, flops = round(total.sent_bytes), round(total.flops)
        return cls(total.step_seconds, total.communication_seconds, sent, flops, total.memory.peak_bytes)


class Candidate(NamedTuple):
    """The best plan found on one mesh of one kind of device."""

    hardware: str
    mesh: Mesh
    figures: Figures
    peak_flops_share: float  # of the devices' peak rate; work that several of them repeat counts once
    memory_limit: float

    @property
    def overflow(self) -> float:
        return self.figures.peak_memory_bytes / self.memory_limit

    @property
    def fits(self) -> bool:
        return self.overflow <= 1


class FoldedBlock(NamedTuple):
    repeats: int
    op_count: int  # in one repeat, with its backward pass and optimizer; scalars and constants aside
    product_count: int  # of those, matrix products and convolutions
    place: Place | None  # of the first product


class ArgumentGroup(NamedTuple):
    """Arguments of main that play the same part in each repeat of a block."""

    names: tuple[str, ...]
    type: str
    sharding: Sharding
    block: int | None  # an index into `Outcome.folded`
    local_bytes: float  # of them all, on one device


class Constraint(NamedTuple):
    """One `with_sharding_constraint` to add."""

    place: Place | None
    op: str
    operand: int | None  # None for the op's result
    value: str  # as MLIR prints it, in the first repeat
    type: str
    sharding: Sharding | None  # for the value itself, and so for all its uses
    route: tuple[Sharding, ...]  # to be applied in turn, for this one operand
    repeats: int
    is_gradient: bool  # the op belongs to the backward pass of that line
    saving_share: float  # its part of the advice's


class Advice(NamedTuple):
    constraints: tuple[Constraint, ...]  # the dearest first; none if they would bring less than the model's error
    saving_share: float  # of the plan's modelled saving, brought by these alone
    island_share: float  # of that saving, which takes islands, and so no constraint can bring
    is_cut_short: bool = False  # by a budget that `only_advice` would raise


class CostlyConstraint(NamedTuple):
    """Constraints of the user's own, without which `optimize` would find a quicker plan."""

    places: tuple[Place, ...]  # one to a line; several if they cost time only together
    speedup: float  # modelled, over what `optimize` gives now


class IslandGroup(NamedTuple):
    """Ops of one kind that we partition ourselves."""

    op: str
    op_count: int
    place: Place | None  # of the first


@dataclass(frozen=True, repr=False)
class Outcome:
    hardware: str
    mesh: Mesh
    memory_limit: float
    before: Figures
    after: Figures
    is_planned: bool  # if not, the module is as `propagate` leaves it, and a notice says why
    notices: tuple[str, ...]
    hint_count: int = 0  # the constraints that JAX added for Explicit axes, which bind no plan
    gap: float = 0  # how far the solver's cost may be above the least, as a share of it
    variable_count: int = 0
    folded: tuple[FoldedBlock, ...] = ()
    parameters: tuple[ArgumentGroup, ...] = ()
    argument_shardings: tuple[Sharding | None, ...] = ()  # of main; None for a scalar
    result_shardings: tuple[Sharding | None, ...] = ()
    meshes: tuple[Candidate, ...] = ()  # the best few, if the mesh was ours to choose; all without islands
    clusters: tuple[Candidate, ...] = ()  # one for each chip and number of devices, if several were given
    islands: tuple[IslandGroup, ...] = ()
    is_staged: bool = False  # the whole program is one island
    advice: Advice | None = None
    costly_constraints: tuple[CostlyConstraint, ...] = ()  # the dearest first
    decisions: Decisions = field(default_factory=dict)  # for the plan file
    compiled_before: Compiled | None = None  # with `compile`, if the original is for the same devices and compiles
    compiled_after: Compiled | None = None  # with `compile`

    @property
    def speedup(self) -> float:
        return self.before.step_seconds / self.after.step_seconds if self.after.step_seconds else 1.0
