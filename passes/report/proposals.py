"""Constraints that might settle a finding. These are guesses, which `remedies` tries."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.factors import Kind
from shardfold.dialect.sharding import Layout
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.report.conflicts import LostAxis
from shardfold.passes.report.program_view import ProgramView
from shardfold.passes.report.records import Finding
from shardfold.passes.shardy.exporting.reshards import layout_of


class Lead(NamedTuple):
    finding: Finding
    values: Sequence[Value] = ()  # all of one type, and to be constrained alike
    layouts: Sequence[Layout] = ()  # the likeliest first


def reversed_conflict(view: ProgramView, conflict: LostAxis) -> list[Layout]:
    """The result's layout, had the loser kept the axis."""
    op, rule = conflict.op, view.rule(conflict.op)
    assert rule
    wanted = view.factors_with(op, conflict.axis)[op.operands.index(conflict.loser)]
    axes = tuple(axis for held in layout_of(conflict.loser) for axis in held if axis.name == conflict.axis)
    dims = [dim for dim, factors in enumerate(rule.mappings[rule.operand_count]) if wanted.intersection(factors)]
    # If the op sums over the loser's dimension, the axis may as well go on any that the winner did not choose.
    others = [dim for dim, held in enumerate(layout_of(conflict.result)) if all(a.name != conflict.axis for a in held)]
    return list(_with_axes(conflict.result, axes, dims or others))


def moved_aside(view: ProgramView, op: Op, axes: Axes) -> list[Layout]:
    """Layouts of the op's result that have the axes on a dimension which the op leaves alone."""
    if not (rule := view.rule(op)) or not op.results:
        return []
    own = rule.mappings[rule.operand_count]
    shared = {factor for factors in rule.mappings[0] for factor in factors}
    dims = [
        d for d, held in enumerate(own) if all(f in shared and rule.factors[f].kind == Kind.PASS_THROUGH for f in held)
    ]
    return list(_with_axes(op.results[0], axes, dims))


def split_further(view: ProgramView, value: Value) -> list[Layout]:
    """Layouts that also use the axes along which the value is replicated."""
    used = {axis.name for axes in layout_of(value) for axis in axes}
    idle = tuple(axis for axis in view.total.mesh.axes if axis.size > 1 and axis.name not in used)
    return list(_with_axes(value, idle, range(value.type.rank))) if idle else []


def _with_axes(value: Value, axes: Axes, dims: Sequence[int]) -> Iterator[Layout]:
    """For each of those dimensions that they divide."""
    rest = _without(layout_of(value), axes)
    for dim in dims:
        if value.type.shape[dim] % total_size(rest[dim] + axes) == 0:
            yield (*rest[:dim], rest[dim] + axes, *rest[dim + 1 :])


def _without(layout: Layout, axes: Axes) -> Layout:
    names = {axis.name for axis in axes}
    return tuple(tuple(axis for axis in held if axis.name not in names) for held in layout)
