"""The algebra of axes, against a model in which an axis is the coordinate that it gives each device."""

import itertools

import pytest

from shardfold.dialect.axes import Axis, common_prefix, dividing_prefix, is_prefix, joined, merged, total_size

X, Y = Axis.whole("x", 12), Axis.whole("y", 2)
PARTS = [Axis("x", start, size, 12) for start in range(1, 12) for size in range(2, 13) if 12 % (start * size) == 0]
PAIRS = list(itertools.product(PARTS, repeat=2))


def part(start, size):
    return Axis("x", start, size, 12)


def shard_of(axes, device):
    index = 0
    for axis in axes:
        index = index * axis.size + device // (12 // axis.end) % axis.size
    return index


def splits_evenly(*axes):
    return len({shard_of(axes, device) for device in range(12)}) == total_size(axes)


def test_a_clipped_axis_can_be_used_beside_the_other():
    for axis, other in PAIRS:
        if kept := axis.clipped([other]):
            assert kept.is_prefix_of(axis)
            assert not kept.overlaps(other)
            assert splits_evenly(kept, other)


def test_relations_are_symmetric():
    for one, other in PAIRS:
        assert one.overlaps(other) == other.overlaps(one)
        assert one.can_coexist(other) == other.can_coexist(one)


def test_joining_moves_no_data():
    for major, minor in PAIRS:
        if not major.overlaps(minor) and major.can_coexist(minor):
            whole = joined((major,), (minor,))
            assert len(whole) == (1 if major.end == minor.pre_size else 2)
            assert all(shard_of(whole, device) == shard_of((major, minor), device) for device in range(12))


def test_adjoining_parts_merge_into_the_whole():
    assert merged([part(1, 2), part(2, 3), part(6, 2), Y]) == (X, Y)


def test_the_common_prefix_is_the_longest():
    lists = [(), (Y,), *((axis,) for axis in PARTS), *((axis, Y) for axis in PARTS), *((Y, axis) for axis in PARTS)]
    for first, second in itertools.product(lists, repeat=2):
        common = common_prefix(first, second)
        shared = [axes for axes in lists if is_prefix(axes, first) and is_prefix(axes, second)]
        assert common in shared
        assert all(is_prefix(axes, common) for axes in shared)


@pytest.mark.parametrize(
    ("size", "expected"), [(48, (X, Y)), (12, (X,)), (8, (part(1, 4),)), (18, (part(1, 6),)), (7, ())]
)
def test_dividing_prefix(size, expected):
    assert dividing_prefix((X, Y), size) == expected
