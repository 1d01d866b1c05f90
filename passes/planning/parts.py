"""The parts of a mesh that the search moves independently: its axes, or pieces or runs of them."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from shardfold.dialect.axes import Axes, merged, total_size
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout

MAX_PARTS = 4
"""An op with F factors has up to (F + 1) ** parts strategies."""

Arrangement = tuple[tuple[int, ...], ...]
"""A layout or an assignment in terms of parts: the numbers of those on each dimension or factor, major first."""


class Parts(NamedTuple):
    mesh: Mesh
    parts: tuple[Axes, ...]  # in the order in which they share a dimension by default

    @property
    def sizes(self) -> list[int]:
        return [total_size(part) for part in self.parts]

    def axes(self, numbers: tuple[int, ...]) -> Axes:
        return merged(axis for number in numbers for axis in self.parts[number])

    def layout(self, arrangement: Arrangement) -> Layout:
        return tuple(map(self.axes, arrangement))

    def numbers(self, axes: Axes) -> tuple[int, ...]:
        found = [
            number
            for axis in axes
            for number, part in sorted(enumerate(self.parts), key=lambda item: item[1][0].pre_size)
            if axis.contains(part[0])
        ]
        return tuple(found)

    def splits(self) -> Iterator["Parts"]:
        """The ways to cut one part in two: smaller parts first, and of their cuts the most even."""
        for number, part in sorted(enumerate(self.parts), key=lambda item: (total_size(item[1]), -item[0])):
            axis = part[0]
            for major in range(int(axis.size**0.5), 1, -1) if len(part) == 1 else ():
                if axis.size % major == 0:
                    pieces = (axis.major(major),), (axis.minor(axis.size // major),)
                    yield Parts(self.mesh, (*self.parts[:number], *pieces, *self.parts[number + 1 :]))


def parts_for(mesh: Mesh, demanded: Collection[Layout]) -> Parts | None:
    """The coarsest parts that can spell all demanded layouts. None if there are too many, or none can."""
    lists = [axes for layout in demanded for axes in layout if axes]
    parts: list[Axes] = []
    for whole in mesh.axes:
        pieces = whole.cut_at(axis for axes in lists for axis in axes)
        if total_size(pieces) != whole.size:
            return None
        parts += [(piece,) for piece in pieces if piece.size > 1]
    while len(parts) > MAX_PARTS:
        spelled = [Parts(mesh, tuple(parts)).numbers(axes) for axes in lists]
        inseparable = [n for n in range(len(parts) - 1) if all(_go_together(n, numbers) for numbers in spelled)]
        if not inseparable:
            return None
        first = min(inseparable, key=lambda number: total_size(parts[number] + parts[number + 1]))
        parts[first : first + 2] = [parts[first] + parts[first + 1]]
    return _in_users_order(Parts(mesh, tuple(parts)), lists)


def _go_together(first: int, numbers: tuple[int, ...]) -> bool:
    return (first, first + 1) in itertools.pairwise(numbers) or not {first, first + 1}.intersection(numbers)


def _in_users_order(parts: Parts, lists: list[Axes]) -> Parts:
    """Keeping to the order that the annotations use saves a permute next to each of them."""
    pairs = Counter(pair for axes in lists for pair in itertools.combinations(parts.numbers(axes), 2))
    order = max(
        itertools.permutations(range(len(parts.parts))),
        key=lambda order: sum(pairs[pair] for pair in itertools.combinations(order, 2)),
    )
    return Parts(parts.mesh, tuple(parts.parts[number] for number in order))


def arrangements(part_count: int, places: int, *, all_orders: bool) -> list[Arrangement]:
    """Every way to put each part on one of the places or on none. The first leaves all unused."""
    found: list[Arrangement] = [((),) * places]
    for part in range(part_count):
        found += [
            (*arrangement[:place], (*held[:at], part, *held[at:]), *arrangement[place + 1 :])
            for arrangement in found
            for place, held in enumerate(arrangement)
            for at in (range(len(held), -1, -1) if all_orders else [len(held)])
        ]
    return found
