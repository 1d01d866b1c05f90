"""Collectives, and the bytes that one device sends in each under the ring algorithms."""

import enum
import functools
import math
from typing import NamedTuple, Protocol

from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.factors import Shape
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout


class CollectiveKind(enum.StrEnum):
    ALL_GATHER = "all-gather"
    ALL_REDUCE = "all-reduce"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_TO_ALL = "all-to-all"
    PERMUTE = "collective-permute"


class Collective(NamedTuple):
    kind: CollectiveKind
    axes: Axes  # along which the devices of a group differ
    result_bytes: float  # on one device

    @property
    def sent_bytes(self) -> float:
        group = total_size(self.axes)
        if self.kind == CollectiveKind.PERMUTE:
            return self.result_bytes
        if self.kind == CollectiveKind.REDUCE_SCATTER:
            return self.result_bytes * (group - 1)
        return self.result_bytes * (group - 1) / group * (2 if self.kind == CollectiveKind.ALL_REDUCE else 1)


class Prices(Protocol):
    """What choosing between strategies needs to know of the hardware."""

    def __hash__(self) -> int: ...

    @property
    def memory(self) -> float: ...

    @property
    def best_bandwidth(self) -> float: ...

    def seconds(self, collective: Collective, mesh: Mesh) -> float: ...

    def compute_seconds(self, flops: float, touched_bytes: float, element_type: str = ...) -> float: ...


@functools.lru_cache(maxsize=1 << 14)
def local_shape(shape: Shape, layout: Layout) -> Shape:
    """The shard on one device. A size that does not divide is padded."""
    return tuple([-(-size // total_size(axes)) if axes else size for size, axes in zip(shape, layout)])


class Tensor(NamedTuple):
    """All that the cost of moving a value depends on, apart from its layout."""

    shape: Shape
    element_bytes: float
    element: str = "f32"

    def local_bytes(self, layout: Layout) -> float:
        return math.prod(local_shape(self.shape, layout)) * self.element_bytes

    @property
    def replicated(self) -> Layout:
        return ((),) * len(self.shape)
