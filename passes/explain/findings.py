"""What an explanation consists of. Plain data, which outlives the module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tensor:
    name: str  # as MLIR prints it: `@main:%12`
    argument_name: str | None
    type: str
    source: str | None

    def __str__(self) -> str:
        return f"{self.name} ({self.argument_name})" if self.argument_name else self.name


@dataclass(frozen=True)
class Hop:
    """A value on an axis's way."""

    value: Tensor
    dim: int | None  # None for a value that is not split by the axis itself
    how: str  # such as "annotated argument" or "backward through stablehlo.add"
    source: str | None  # of the op or annotation


@dataclass(frozen=True)
class Chain:
    axis: str
    dim: int
    hops: tuple[Hop, ...]  # from the annotation to the value


@dataclass(frozen=True)
class Party:
    """One side of a conflict."""

    axis: str
    dim: int  # of the contested value
    offered_by: Tensor
    origin: Hop  # the annotation


@dataclass(frozen=True)
class Conflict:
    op: str
    source: str | None
    value: Tensor  # the contested one
    winner: Party | None  # None if no axis took the loser's place
    losers: tuple[Party, ...]
    rule: str
    reason: str
    consequence: str  # for the value that was asked about
    similar: int = 0  # further conflicts with that consequence, which are not listed


@dataclass(frozen=True)
class Account:
    """Why one value has its sharding."""

    value: Tensor
    op: str
    sharding: str
    chains: tuple[Chain, ...]
    conflicts: tuple[Conflict, ...]  # in the order in which they were settled
    notes: tuple[str, ...] = ()
    alike: int = 0  # further matches of the same op, type and sharding
