"""The parts of a mesh that the search moves independently: its axes, or pieces of them."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from shardfold.dialect.axes import Axes, merged, total_size
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout

_MOST_PERMUTED = 5  # parts of which every order is compared

Arrangement = tuple[tuple[int, ...], ...]
"""A layout or an assignment in terms of parts: the numbers of those on each dimension or factor, major first."""


class Parts(NamedTuple):
    mesh: Mesh
    parts: Axes  # in the order in which they share a dimension by default

    @property
    def sizes(self) -> list[int]:
        return [part.size for part in self.parts]

    def axes(self, numbers: tuple[int, ...]) -> Axes:
        return merged(self.parts[number] for number in numbers)

    def layout(self, arrangement: Arrangement) -> Layout:
        return tuple(map(self.axes, arrangement))

    def numbers(self, axes: Axes) -> tuple[int, ...]:
        ordered = sorted(enumerate(self.parts), key=lambda item: item[1].pre_size)
        return tuple([number for axis in axes for number, part in ordered if axis.contains(part)])

    def can_spell(self, layout: Layout) -> bool:
        return all(total_size(self.axes(self.numbers(axes))) == total_size(axes) for axes in layout)

    def cuts(self) -> Iterator[tuple[int, "Parts"]]:
        """The ways to cut one part in two, each with its number: smaller parts first, and their most even cuts."""
        for number, part in sorted(enumerate(self.parts), key=lambda item: (item[1].size, -item[0])):
            for major in range(int(part.size**0.5), 1, -1):
                if part.size % major == 0:
                    pieces = part.major(major), part.minor(part.size // major)
                    yield number, Parts(self.mesh, (*self.parts[:number], *pieces, *self.parts[number + 1 :]))


def parts_for(mesh: Mesh, demanded: Collection[Layout]) -> Parts:
    """The coarsest parts that can spell all demanded layouts. An axis that they cut in ways that clash stays whole."""
    lists = [axes for layout in demanded for axes in layout if axes]
    parts: Axes = ()
    for whole in mesh.axes:
        pieces = whole.cut_at(axis for axes in lists for axis in axes)
        parts += tuple(piece for piece in (pieces if total_size(pieces) == whole.size else [whole]) if piece.size > 1)
    return _in_users_order(Parts(mesh, parts), lists)


def _in_users_order(parts: Parts, lists: list[Axes]) -> Parts:
    """Keeping to the order that the annotations use saves a permute next to each of them."""
    pairs = Counter(pair for axes in lists for pair in itertools.combinations(parts.numbers(axes), 2))
    numbers = range(len(parts.parts))
    by_wins = sorted(numbers, key=lambda one: sum(pairs[other, one] - pairs[one, other] for other in numbers))
    order = max(
        itertools.permutations(numbers) if len(numbers) <= _MOST_PERMUTED else [tuple(numbers), tuple(by_wins)],
        key=lambda order: sum(pairs[pair] for pair in itertools.combinations(order, 2)),
    )
    return Parts(parts.mesh, tuple(parts.parts[number] for number in order))


def arrangements(
    start: Arrangement, added: Collection[int], places: Collection[int], *, all_orders: bool
) -> list[Arrangement]:
    """Every way to add each of those parts to `start`, on one of the places or on none. The first adds none."""
    found = [start]
    for part in added:
        found += [
            (*each[:place], (*each[place][:at], part, *each[place][at:]), *each[place + 1 :])
            for each in found
            for place in places
            for at in (range(len(each[place]), -1, -1) if all_orders else [_default_position(each[place], part)])
        ]
    return found


def _default_position(held: tuple[int, ...], part: int) -> int:
    return next((position for position, other in enumerate(held) if other > part), len(held))
