"""What one device does for one op or reshard. Pricing reads a fragment's collectives, and the emitter all of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from shardfold.dialect.axes import Axes
from shardfold.dialect.factors import Shape
from shardfold.passes.partitioning.collectives import Collective

OWN_OP = "the op itself"
"""An instruction's name, for a copy of the op with its regions. Its attributes replace the op's of the same names."""

POSITION = "the device's position"
"""An instruction's name, for the number of the device's shard along the instruction's axes."""


class CannotSplit(Exception):
    """A strategy does not apply to these layouts."""


class Local(NamedTuple):
    """A tensor on one device."""

    number: int
    shape: Shape
    element: str


@dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    name: str
    inputs: tuple[Local, ...]
    outputs: tuple[Local, ...]
    attributes: Mapping[str, str]  # as MLIR text
    combiner: str | None = None  # the one op of its region
    axes: Axes = ()  # of a collective's groups, or of a position
    pairs: tuple[tuple[int, int], ...] = ()  # of a permute: the positions of each sender and receiver


@dataclass(frozen=True, eq=False, slots=True)
class Fragment:
    """Its inputs are the locals with the first numbers."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[Local, ...]
    collectives: tuple[Collective, ...]
