"""Chooses the one layout in which a concatenate with disagreeing tensors is to run."""

import functools
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis, is_prefix, is_strict_prefix, joined, merged, total_size, truncated
from shardfold.dialect.factors import Kind, Rule
from shardfold.dialect.sharding import Layout

Tensors = tuple[tuple[int, Layout], ...]
"""The element count and layout of each operand, then of the result."""


class _Candidate(NamedTuple):
    """Ordered so that the greatest is the best."""

    weight: int  # the elements that are already split this way
    is_off_joined_dim: bool
    gain: int
    dim: int
    length: int
    axes: Axes


@functools.lru_cache(maxsize=1024)
def common_layout(rule: Rule, joined_dim: int, tensors: Tensors) -> Layout:
    sizes = [rule.factors[members[0]].size for members in rule.mappings[-1]]
    kind = rule.factors[rule.mappings[-1][joined_dim][0]].kind
    if len(tensors) == 2 and kind == Kind.PERMUTATION:
        layouts = (layout for _, layout in tensors)
        return min(layouts, key=lambda layout: (bool(layout[joined_dim]), -total_size(sum(layout, ()))))
    layout = _vote(tensors, joined_dim)
    if kind == Kind.NEED_REPLICATION:
        _move_off(layout, joined_dim, sizes)
    return tuple(layout)


def _vote(tensors: Tensors, joined_dim: int) -> list[Axes]:
    prefixes = {
        (dim, axes[:length])
        for _, layout in tensors
        for dim, axes in enumerate(layout)
        for length in range(1, len(axes) + 1)
    }
    candidates = [
        _Candidate(
            sum(count for count, layout in tensors if is_prefix(axes, layout[dim])),
            dim != joined_dim,
            total_size(axes),
            dim,
            len(axes),
            axes,
        )
        for dim, axes in prefixes
    ]
    chosen: list[Axes] = [()] * len(tensors[0][1])
    while candidates:
        best = max(candidates)
        chosen[best.dim] = best.axes
        remaining = []
        for candidate in candidates:
            axes, present = candidate.axes, chosen[candidate.dim]
            if candidate.dim != best.dim:
                axes = truncated(axes, lambda axis, _: axis.clipped(best.axes))  # noqa: B023 (called at once)
            if is_strict_prefix(present, axes):
                is_relative = candidate.dim == best.dim or axes != candidate.axes
                gain = total_size(axes) // (total_size(present) if is_relative else 1)
                remaining.append(candidate._replace(gain=gain, length=len(axes), axes=axes))
        candidates = remaining
    return chosen


def _move_off(layout: list[Axes], joined_dim: int, sizes: list[int]) -> None:
    """Offers the joined dimension's axes, minor first, to the others: whole axes, then parts."""
    homeless, layout[joined_dim] = list(layout[joined_dim]), ()
    gained: list[list[Axis]] = [[] for _ in layout]
    for may_split in (False, True):
        for dim, size in enumerate(sizes):
            room, left_over = divmod(size, total_size((*layout[dim], *gained[dim])))
            while homeless and dim != joined_dim and not left_over:
                axis = homeless[-1]
                if room % axis.size == 0:
                    homeless.pop()
                elif may_split and room > 1 and axis.size % room == 0:
                    homeless[-1], axis = axis.major(axis.size // room), axis.minor(room)
                else:
                    break
                gained[dim].insert(0, axis)
                room //= axis.size
    for dim, axes in enumerate(gained):
        layout[dim] = joined(layout[dim], merged(axes))
