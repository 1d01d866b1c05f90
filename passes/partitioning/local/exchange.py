"""Brings each device the rows that it needs of a split dimension. Halos, shifts and reflections come down to this."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardfold.dialect.axes import Axes, total_size
from shardfold.passes.partitioning.local.builder import Builder, resized
from shardfold.passes.partitioning.local.fragments import CannotSplit, Local

_MOST_ROUNDS = 24
_MOST_PARCELS = 1 << 15


class Stretch(NamedTuple):
    """Rows `at`, `at + 1`, ... of a result are these rows of its source."""

    at: int
    rows: range

    def within(self, start: int, stop: int) -> "Stretch":
        """The part that falls in those rows of the result, which then begins at `start`."""
        first = max(start, self.at)
        return Stretch(first - start, self.rows[first - self.at : max(0, stop - self.at)])

    def from_rows(self, start: int, stop: int) -> "Stretch":
        """The part that comes from those rows of the source."""
        first, step = self.rows.start, self.rows.step
        ends = (start - first, stop - first) if step > 0 else (first - stop + 1, first - start + 1)
        skipped, end = (max(0, -(-each // abs(step))) for each in ends)
        return Stretch(self.at + skipped, self.rows[skipped:end])


class _Parcel(NamedTuple):
    sender: int
    receiver: int
    at: int  # in the receiver's result
    rows: range  # of the sender's shard


def shares_of(stretches: Sequence[Stretch], size: int, axes: Axes) -> list[list[Stretch]]:
    """Each device's part of a result of that size, which is split over the axes."""
    shard = -(-size // total_size(axes))
    starts = range(0, shard * total_size(axes), shard)
    return [[stretch.within(start, min(start + shard, size)) for stretch in stretches] for start in starts]


def exchange(
    builder: Builder,
    x: Local,
    dim: int,
    axes: Axes,
    needs: Sequence[Sequence[Stretch]],
    count: int,
    rest: Local | None,
    *,
    only_own: bool = False,
) -> Local:
    """Makes `count` rows on each device, as its entry of `needs` says.

    The other rows come from `rest`, a scalar or a tensor; without one they hold anything.
    With `only_own`, nothing is sent, and a device has only those of its rows that it holds itself.
    """
    lanes: dict[tuple[int, bool], list[_Parcel]] = defaultdict(list)
    for number, parcel in enumerate(_parcels(needs, x.shape[dim], only_own)):
        if number > _MOST_PARCELS:
            raise CannotSplit
        lanes[parcel.rows.step if len(parcel.rows) > 1 else 1, parcel.sender == parcel.receiver].append(parcel)
    rounds = [each for _, parcels in sorted(lanes.items(), reverse=True) for each in _rounds(parcels)]
    if len(rounds) > _MOST_ROUNDS:
        raise CannotSplit
    result = rest
    for parcels in rounds:
        starts: list[int | None] = [None] * len(needs)
        firsts, lasts = [0] * len(needs), [0] * len(needs)
        for parcel in parcels:
            starts[parcel.receiver] = -parcel.at
            firsts[parcel.receiver], lasts[parcel.receiver] = parcel.at, parcel.at + len(parcel.rows)
        placed = builder.rows_by_position(_delivered(builder, x, dim, axes, parcels), dim, axes, starts, count)
        if result is not None:
            bounds = builder.by_position(axes, firsts), builder.by_position(axes, lasts)
            placed = builder.keep_rows(placed, dim, *bounds, result)
        result = placed
    return builder.spread(result or builder.number(0, x.element), resized(x.shape, dim, count))


def _parcels(needs: Sequence[Sequence[Stretch]], shard: int, only_own: bool) -> Iterator[_Parcel]:
    for receiver, stretches in enumerate(needs):
        for stretch in stretches:
            if not stretch.rows:
                continue
            low, high = sorted((stretch.rows[0] // shard, stretch.rows[-1] // shard))
            for sender in [receiver] if only_own else range(low, high + 1):
                at, rows = stretch.from_rows(base := sender * shard, base + shard)
                if rows:
                    yield _Parcel(sender, receiver, at, range(rows.start - base, rows.stop - base, rows.step))


def _rounds(parcels: list[_Parcel]) -> list[list[_Parcel]]:
    """In a round a device sends one parcel and receives one. It costs as its longest, so those travel together."""
    rounds: list[tuple[list[_Parcel], set[int], set[int]]] = []
    for parcel in sorted(parcels, key=lambda parcel: -len(parcel.rows)):
        free = next((r for r in rounds if parcel.sender not in r[1] and parcel.receiver not in r[2]), None)
        if free is None:
            if len(rounds) == _MOST_ROUNDS:
                raise CannotSplit
            rounds.append(free := ([], set(), set()))
        free[0].append(parcel)
        free[1].add(parcel.sender)
        free[2].add(parcel.receiver)
    return [members for members, _, _ in rounds]


def _delivered(builder: Builder, x: Local, dim: int, axes: Axes, parcels: list[_Parcel]) -> Local:
    """On each receiver, its parcel from row 0 on."""
    longest = parcels[0].rows
    step = longest.step if len(longest) > 1 else 1
    starts: list[int | None] = [None] * total_size(axes)
    for parcel in parcels:
        starts[parcel.sender] = parcel.rows.start if step > 0 else x.shape[dim] - 1 - parcel.rows.start
    span = (len(longest) - 1) * abs(step) + 1
    cut = builder.rows_by_position(x if step > 0 else builder.reverse(x, dim), dim, axes, starts, span)
    cut = builder.slice(cut, dim, 0, span, abs(step))
    if parcels[0].sender == parcels[0].receiver:
        return cut
    return builder.permute(cut, axes, sorted((parcel.sender, parcel.receiver) for parcel in parcels))
