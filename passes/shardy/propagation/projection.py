"""Projects a tensor's sharding onto the factors of a rule, and back."""

import math
from collections.abc import Sequence

from shardfold.dialect.axes import Axes, Axis, joined, total_size
from shardfold.dialect.factors import Factor, TensorMapping
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Dim, Layout, Sharding


class Projection:
    """The axes that one slot has on each of its factors."""

    __slots__ = ("axes", "factors", "frozen", "grew", "major", "mapping", "overflow", "reserved", "sharding")

    def __init__(self, sharding: Sharding | None, mapping: TensorMapping, factors: Sequence[Factor]) -> None:
        self.sharding, self.mapping, self.factors = sharding, mapping, factors
        self.axes: dict[int, Axes] = {}
        self.overflow: dict[int, Axes] = {}  # axes that fit no factor; they occupy the tensor but never travel
        self.frozen: set[int] = set()  # factors that cannot grow here
        self.major: set[int] = set()  # factors that are not the last of their dimension, and so must be divided
        self.reserved = sharding.replicated + sharding.unreduced if sharding else ()
        self.grew = False
        for dim, members in zip(_dims_of(sharding, mapping), mapping):
            if dim.closed:
                self.frozen.update(members)
            if len(members) == 1:
                self.axes[members[0]] = dim.axes
            else:
                self._deal(dim.axes, members)

    def _deal(self, axes: Axes, members: tuple[int, ...]) -> None:
        self.major.update(members[:-1])
        for position, factor in enumerate(members[:-1]):
            taken: list[Axis] = []
            capacity = self.factors[factor].size
            while axes and ((share := math.gcd(capacity, axes[0].size)) > 1 or axes[0].size == 1):
                head = axes[0]
                taken.append(head.major(share))
                capacity //= share
                axes = axes[1:] if share == head.size else (head.minor(head.size // share), *axes[1:])
            self.axes[factor] = tuple(taken)
            if axes and capacity > 1:
                self.overflow[factor] = axes
                self.frozen.update(members[position:])
                self.axes.update(dict.fromkeys(members[position + 1 :], ()))
                return
        self.axes[members[-1]] = axes

    def used_by_others(self, factor: int) -> list[Axis]:
        lists = (*self.axes.items(), *self.overflow.items())
        return [axis for other, axes in lists if other != factor for axis in axes]

    def admit(self, factor: int, axis: Axis, preceding: int) -> Axis | None:
        """The part of `axis` that this slot has on the factor, or could take after axes of size `preceding`."""
        kept = axis.clipped(self.reserved) if self.reserved else axis
        if kept is None:
            return None
        own = self.axes[factor]
        if own and any(present.contains(kept) for present in own):
            return kept
        if factor not in self.frozen:
            if factor not in self.major:
                return kept
            room, left_over = divmod(self.factors[factor].size, preceding)
            if not left_over and ((share := math.gcd(room, kept.size)) > 1 or kept.size == 1):
                return kept.major(share)
        return own[-1] if own and own[-1].is_prefix_of(kept) else None

    def layout(self) -> Layout:
        return tuple([self._gather(members) for members in self.mapping])

    def _gather(self, members: tuple[int, ...]) -> Axes:
        axes: Axes = ()
        for factor in members:
            axes = joined(axes, self.axes[factor])
            if factor in self.overflow:
                return joined(axes, self.overflow[factor])
            # A minor factor can be split only once the major ones are fully split.
            if factor in self.major and total_size(self.axes[factor]) < self.factors[factor].size:
                break
        return axes

    def new_sharding(self, mesh: Mesh) -> Sharding | None:
        """The sharding to write after a step, if there is a change."""
        layout = self.layout()
        dims = [Dim(axes, dim.closed) for axes, dim in zip(layout, _dims_of(self.sharding, self.mapping))]
        if self.sharding is None:
            return Sharding(mesh, dims) if any(layout) else None
        # Shardy also writes a mere change of symbol for the same mesh, and two ops can then do so for ever.
        if self.sharding.dims == tuple(dims) and self.sharding.mesh.contents == mesh.contents:
            return None
        return self.sharding.replace(mesh=mesh, dims=dims)


def _dims_of(sharding: Sharding | None, mapping: TensorMapping) -> Sequence[Dim]:
    return sharding.dims if sharding and sharding.dims else [_OPEN] * len(mapping)


_OPEN = Dim()
