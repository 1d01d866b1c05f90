"""References to mesh axes or parts of them, and the algebra of their lists (major axis first)."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Axis(NamedTuple):
    """The multiplicative interval from `pre_size` to `pre_size * size` of a mesh axis."""

    name: str
    pre_size: int
    size: int
    whole_size: int

    @classmethod
    def whole(cls, name: str, size: int) -> "Axis":
        return cls(name, 1, size, size)

    @property
    def end(self) -> int:
        return self.pre_size * self.size

    @property
    def is_whole(self) -> bool:
        return self.size == self.whole_size

    def major(self, size: int) -> "Axis":
        """The leading part of that size."""
        return Axis(self.name, self.pre_size, size, self.whole_size)

    def minor(self, size: int) -> "Axis":
        """The trailing part of that size."""
        return Axis(self.name, self.end // size, size, self.whole_size)

    def contains(self, other: "Axis") -> bool:
        return self.name == other.name and self.pre_size <= other.pre_size and self.end >= other.end

    def is_prefix_of(self, other: "Axis") -> bool:
        return self.name == other.name and self.pre_size == other.pre_size and self.size <= other.size

    def overlaps(self, other: "Axis") -> bool:
        if self.name != other.name:
            return False
        return self.is_whole or (self.pre_size < other.end and other.pre_size < self.end)

    def can_coexist(self, other: "Axis") -> bool:
        """Whether one split of the mesh axis yields both. On an axis of 6, (1)2 and (3)2 cannot."""
        if self.name != other.name:
            return True
        a, b, c, d = sorted((self.pre_size, self.end, other.pre_size, other.end))
        return b % a == c % b == d % c == 0

    def clipped(self, others: Iterable["Axis"]) -> "Axis | None":
        """The major part that may be used alongside all of `others`."""
        axis = self
        for other in others:
            if other.name != axis.name:
                continue
            if not axis.can_coexist(other):
                return None
            if axis.overlaps(other):
                if axis.pre_size >= other.pre_size:
                    return None
                axis = axis.major(other.pre_size // axis.pre_size)
        return axis

    def cut_at(self, others: Iterable["Axis"]) -> "Axes":
        """This axis in pieces, cut wherever one of `others` begins or ends within it."""
        ends = (cut for other in others if other.name == self.name for cut in (other.pre_size, other.end))
        cuts = {cut for cut in ends if self.pre_size < cut < self.end}
        bounds = itertools.pairwise(sorted({self.pre_size, self.end, *cuts}))
        return tuple(Axis(self.name, start, end // start, self.whole_size) for start, end in bounds) or (self,)

    def __str__(self) -> str:
        return f'"{self.name}"' if self.is_whole else f'"{self.name}":({self.pre_size}){self.size}'


Axes = tuple[Axis, ...]


def total_size(axes: Iterable[Axis]) -> int:
    size = 1
    for axis in axes:  # several times as fast as `math.prod` on so few
        size *= axis.size
    return size


def is_prefix(short: Axes, long: Axes) -> bool:
    if not short:
        return True
    last = len(short) - 1
    return last < len(long) and short[:last] == long[:last] and short[last].is_prefix_of(long[last])


def is_strict_prefix(short: Axes, long: Axes) -> bool:
    return short != long and is_prefix(short, long)


def common_prefix(first: Axes, second: Axes) -> Axes:
    for index, (one, other) in enumerate(zip(first, second)):
        if one != other:
            smaller, larger = (one, other) if one.size < other.size else (other, one)
            return (*first[:index], smaller) if smaller.is_prefix_of(larger) else first[:index]
    return first[: len(second)]


def truncated(axes: Axes, test: Callable[[Axis, int], Axis | None]) -> Axes:
    """Cuts the list at the first axis that `test` shortens or rejects.

    The test also gets the total size of the axes before the one that it judges.
    """
    preceding = 1
    for index, axis in enumerate(axes):
        kept = test(axis, preceding)
        if kept != axis:
            return axes[:index] if kept is None else (*axes[:index], kept)
        preceding *= axis.size
    return axes


def joined(major: Axes, minor: Axes) -> Axes:
    """Concatenates two lists, merging sub-axes that meet at the seam."""
    if major and minor:
        last, first = major[-1], minor[0]
        if last.name == first.name and last.end == first.pre_size:
            return (*major[:-1], last.major(last.size * first.size), *minor[1:])
    return major + minor


def merged(axes: Iterable[Axis]) -> Axes:
    """The list with all adjoining sub-axes merged, as a valid sharding spells it."""
    result: Axes = ()
    for axis in axes:
        result = joined(result, (axis,)) if result else (axis,)
    return result


def dividing_prefix(axes: Axes, size: int) -> Axes:
    """The longest prefix that splits a dimension of that size evenly."""

    def dividing_part(axis: Axis, preceding: int) -> Axis | None:
        share = math.gcd(size // preceding, axis.size)
        return axis.major(share) if share > 1 or axis.size == 1 else None

    return truncated(axes, dividing_part)


def without_axes(axes: Axes, others: Axes) -> Axes:
    """The parts of `axes` that lie outside all of `others`."""
    return tuple(
        Axis(axis.name, start, end // start, axis.whole_size)
        for axis in axes
        for start, end in _gaps(axis, sorted(other for other in others if other.overlaps(axis)))
        if end // start > 1
    )


def _gaps(axis: Axis, taken: list[Axis]) -> Iterable[tuple[int, int]]:
    return zip([axis.pre_size, *(part.end for part in taken)], [*(part.pre_size for part in taken), axis.end])


def split_off(axes: Axes, size: int) -> tuple[Axes, Axes]:
    """Splits a list into its major part and a minor part of that size, which divides the whole."""
    minor: list[Axis] = []
    major = list(axes)
    for index in reversed(range(len(major))):
        if (share := math.gcd(size, major[index].size)) > 1:
            minor.insert(0, major[index].minor(share))
            major[index] = major[index].major(major[index].size // share)
            size //= share
    return tuple(axis for axis in major if axis.size > 1), tuple(minor)
