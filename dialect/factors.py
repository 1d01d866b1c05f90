"""Sharding rules: how the dimensions of an op's tensors decompose into shared factors.

A *slot* is one operand or result position, operands first.
"""

import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from shardfold.dialect.work import Work

Shape = tuple[int, ...]
TensorMapping = tuple[tuple[int, ...], ...]
"""The factors of each dimension, major first."""


class Kind(enum.IntEnum):
    """What sharding a factor means for a partitioner. No kind forbids propagation."""

    PASS_THROUGH = 0
    REDUCTION = 1  # leaves partial results
    NEED_REPLICATION = 2  # has to be gathered first
    PERMUTATION = 3  # makes devices exchange parts


class Factor(NamedTuple):
    size: int
    kind: Kind = Kind.PASS_THROUGH
    blocked: bool = False  # no sharding travels along it


class Rule(NamedTuple):
    factors: tuple[Factor, ...]
    mappings: tuple[TensorMapping, ...]  # one per slot
    operand_count: int
    custom: bool = False  # given by the user, and kept in the output
    work: Work | None = None  # what the op costs, if the user says so


@functools.lru_cache(maxsize=4096)
def identity_rule(shape: Shape, operand_count: int = 1) -> Rule:
    mapping = tuple((dim,) for dim in range(len(shape)))
    return Rule(tuple(map(Factor, shape)), (mapping,) * (operand_count + 1), operand_count)


class RuleBuilder:
    """Factors are numbered, and nested within a dimension, in the order in which they are added."""

    def __init__(self, shapes: Sequence[Shape], operand_count: int) -> None:
        self._operand_count = operand_count
        self._factors: list[Factor] = []
        self._mappings: list[list[tuple[int, ...]]] = [[()] * len(shape) for shape in shapes]

    def add(self, size: int, dims: Mapping[int, int], kind: Kind = Kind.PASS_THROUGH, *, blocked: bool = False) -> None:
        """Adds a factor that lies on dimension `dims[slot]` of each slot in `dims`."""
        for slot, dim in dims.items():
            self._mappings[slot][dim] += (len(self._factors),)
        self._factors.append(Factor(size, kind, blocked))

    def share(self, size: int, dim: int, kind: Kind = Kind.PASS_THROUGH, *, blocked: bool = False) -> None:
        """Adds a factor on the same dimension of every tensor that has one."""
        slots = [slot for slot, mapping in enumerate(self._mappings) if dim < len(mapping)]
        self.add(size, dict.fromkeys(slots, dim), kind, blocked=blocked)

    def share_leading(self, sizes: Iterable[int]) -> None:
        for dim, size in enumerate(sizes):
            self.share(size, dim)

    def build(self) -> Rule:
        for slot, mapping in enumerate(self._mappings):
            for dim, factors in enumerate(mapping):
                if not factors:  # every dimension needs one, so it gets a filler
                    self.add(1, {slot: dim})
        return Rule(tuple(self._factors), tuple(map(tuple, self._mappings)), self._operand_count)
