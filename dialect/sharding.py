"""Tensor shardings."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.mesh import Mesh

Layout = tuple[Axes, ...]
"""The axes on each dimension, and nothing else."""


class Dim(NamedTuple):
    axes: Axes = ()
    closed: bool = False
    priority: int | None = None

    def with_axes(self, axes: Axes) -> "Dim":
        # The verifier refuses a priority on a closed, empty dimension.
        return Dim(axes, self.closed, self.priority if axes or not self.closed else None)

    def __str__(self) -> str:
        entries = [*map(str, self.axes), *([] if self.closed else ["?"])]
        return "{" + ", ".join(entries) + "}" + ("" if self.priority is None else f"p{self.priority}")


_interned: dict[tuple[object, ...], "Sharding"] = {}


class Sharding:
    """Immutable and interned: equal shardings are one object, so a tuple of them hashes quickly."""

    __slots__ = ("dims", "layout", "mesh", "reduction", "replicated", "unreduced")
    mesh: Mesh
    dims: tuple[Dim, ...]
    replicated: Axes
    unreduced: Axes
    reduction: int  # how the unreduced axes are to be combined, as sdy numbers it; 0 is a sum
    layout: Layout

    def __new__(
        cls, mesh: Mesh, dims: Iterable[Dim], replicated: Axes = (), unreduced: Axes = (), reduction: int = 0
    ) -> "Sharding":
        dims = tuple(dims)
        key = (mesh, dims, replicated, unreduced, reduction if unreduced else 0)
        self = _interned.get(key)
        if self is None:
            self = super().__new__(cls)
            self.mesh, self.dims, self.replicated, self.unreduced, self.reduction = key
            self.layout = tuple([dim.axes for dim in dims])
            self = _interned.setdefault(key, self)
        return self

    @classmethod
    def empty(cls, mesh: Mesh, rank: int, *, closed: bool = False) -> "Sharding":
        """No axis on any dimension. On a single device a sharding has no dimensions at all."""
        return cls(mesh, (Dim((), closed),) * (0 if mesh.is_single_device else rank))

    @classmethod
    def of_layout(cls, mesh: Mesh, layout: Iterable[Axes]) -> "Sharding":
        return cls(mesh, [Dim(axes, True) for axes in layout])

    def replace(
        self, *, mesh: Mesh | None = None, dims: Iterable[Dim] | None = None, replicated: Axes | None = None
    ) -> "Sharding":
        return Sharding(
            self.mesh if mesh is None else mesh,
            self.dims if dims is None else dims,
            self.replicated if replicated is None else replicated,
            self.unreduced,
            self.reduction,
        )

    @property
    def is_empty(self) -> bool:
        return not any(self.layout)

    @property
    def is_closed(self) -> bool:
        return all(dim.closed for dim in self.dims)

    @property
    def has_priorities(self) -> bool:
        return any(dim.priority is not None for dim in self.dims)

    @property
    def is_uninformative(self) -> bool:
        """Fully open, and naming no axis or device."""
        if self.mesh.is_single_device:
            return False
        return not (self.replicated or self.unreduced or any(dim.closed or dim.axes for dim in self.dims))

    def closed(self) -> "Sharding":
        """The final form: nothing open, and without the marks that only steer propagation."""
        return self.replace(dims=[Dim(axes, True) for axes in self.layout], replicated=())

    def without(self, drop: Callable[[Axis], bool]) -> "Sharding":
        def kept(axes: Axes) -> Axes:
            return tuple(axis for axis in axes if not drop(axis))

        dims = [dim.with_axes(kept(dim.axes)) for dim in self.dims]
        return Sharding(self.mesh, dims, kept(self.replicated), kept(self.unreduced), self.reduction)

    def local(self, manual_axes: Collection[str]) -> "Sharding":
        """As seen from inside a manual computation."""
        return self.without(lambda axis: axis.name in manual_axes)

    def global_like(self, declared: "Sharding", manual_axes: Collection[str]) -> "Sharding":
        """Undoes `local`, taking the manual axes from the computation's own in or out sharding."""
        dims = [
            dim._replace(axes=(*(axis for axis in outer if axis.name in manual_axes), *dim.axes))
            for dim, outer in zip(self.dims, declared.layout)
        ]
        return declared.replace(mesh=self.mesh, dims=dims)

    def __str__(self) -> str:
        parts = ["[" + ", ".join(map(str, self.dims)) + "]"]
        for label, axes in (("replicated", self.replicated), ("unreduced", self.unreduced)):
            if axes:
                parts.append(f"{label}={{{', '.join(map(str, axes))}}}")
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<@{self.mesh.name}, {self}>"


def are_equivalent(one: Sharding | None, other: Sharding | None) -> bool:
    """Whether both put the same data on each device. No sharding counts as replicated."""
    if (one.unreduced if one else ()) != (other.unreduced if other else ()):
        return False
    if one is None or other is None or one.is_empty or other.is_empty:
        return all(sharding is None or sharding.is_empty for sharding in (one, other))
    return one.mesh.contents == other.mesh.contents and one.layout == other.layout
