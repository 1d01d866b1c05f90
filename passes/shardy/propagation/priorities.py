"""User priorities: a dimension marked `pN` is parked until round N."""

from collections import defaultdict
from collections.abc import Iterable

from shardfold.dialect.axes import truncated
from shardfold.dialect.sharding import Dim, Sharding
from shardfold.passes.graph.nodes import Value

Parked = dict[Value, dict[int, Dim]]
"""The original entries of a priority's dimensions, by value and dimension."""


def park(values: Iterable[Value]) -> list[Parked]:
    """Closes and empties prioritised dimensions, reserving their axes. Returns them round by round."""
    rounds: dict[int, Parked] = defaultdict(lambda: defaultdict(dict))
    for value in values:
        sharding = value.sharding
        if sharding is None or not sharding.has_priorities:
            continue
        reserved = list(sharding.replicated)
        dims = []
        for index, dim in enumerate(sharding.dims):
            plain = dim._replace(priority=None)
            if dim.priority:
                rounds[dim.priority][value][index] = plain
                reserved += dim.axes
            dims.append(Dim((), closed=True) if dim.priority else plain)
        value.sharding = sharding.replace(dims=dims, replicated=sharding.mesh.in_order(reserved))
    return [rounds[priority] for priority in sorted(rounds)]


def unparked(sharding: Sharding, originals: dict[int, Dim]) -> Sharding:
    """The other dimensions keep what they have gained meanwhile."""
    freed = [axis for dim in originals.values() for axis in dim.axes]

    def beside_freed(dim: Dim) -> Dim:
        # A group, or the edge of a manual computation, can overwrite the reservation.
        return dim.with_axes(truncated(dim.axes, lambda axis, _: axis.clipped(freed)))

    return sharding.replace(
        dims=[originals.get(index) or beside_freed(dim) for index, dim in enumerate(sharding.dims)],
        replicated=tuple(axis for axis in sharding.replicated if axis not in freed),
    )
