"""Device meshes."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis


class Mesh(NamedTuple):
    name: str | None  # of the `sdy.mesh` symbol; None for a mesh written inline
    axes: Axes
    device_ids: tuple[int, ...] = ()  # empty for 0, 1, 2, ...

    @classmethod
    def of_sizes(cls, name: str | None, sizes: Iterable[tuple[str, int]], device_ids: Iterable[int] = ()) -> "Mesh":
        return cls(name, tuple(Axis.whole(axis, size) for axis, size in sizes), tuple(device_ids))

    @property
    def contents(self) -> tuple[Axes, tuple[int, ...]]:
        """What makes two meshes equal; the symbol's name plays no part."""
        return self.axes, self.device_ids

    @property
    def is_empty(self) -> bool:
        """A placeholder: a sharding on it adopts a real mesh from its neighbours."""
        return not self.axes and not self.device_ids

    @property
    def is_single_device(self) -> bool:
        return not self.axes and bool(self.device_ids)

    @property
    def device_count(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    def axis(self, name: str) -> Axis | None:
        return next((axis for axis in self.axes if axis.name == name), None)

    def in_order(self, axes: Iterable[Axis]) -> Axes:
        """Sorts references as replicated and unreduced lists need them."""
        positions = {axis.name: position for position, axis in enumerate(self.axes)}
        return tuple(sorted(axes, key=lambda axis: (positions[axis.name], axis.pre_size, axis.size)))

    def piece_names(self, used: Collection[Axis]) -> dict[Axis, str]:
        """The axes of a JAX mesh, which has no sub-axes: each is cut into `x.0`, `x.1`... where a used part ends."""
        return {
            piece: piece.name if piece.is_whole else f"{piece.name}.{number}"
            for whole in self.axes
            for number, piece in enumerate(whole.cut_at(used))
        }

    def __str__(self) -> str:
        return " x ".join(f"{axis.name}={axis.size}" for axis in self.axes) or "no axes"
