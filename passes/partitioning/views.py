"""Sees slices, reversals, pads and concatenations of one tensor as one rearrangement of its rows.

A roll or a reflecting pad is several such ops. Run as one, it needs only a halo.
"""

from collections.abc import Callable
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.factors import Shape
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.partitioning.local.exchange import Stretch

REVERSE = "stablehlo.reverse"
REARRANGING = frozenset({ops.SLICE, ops.PAD, ops.CONCATENATE, REVERSE})
_DEEPEST = 4
_MOST_STRETCHES = 8

Rows = tuple[tuple[Stretch, ...], ...]
"""For each dimension, where the result's rows come from. Any others hold the fill."""


class View(NamedTuple):
    base: Value
    fill: Value | None
    rows: Rows


def all_rows(shape: Shape) -> Rows:
    return tuple((Stretch(0, range(size)),) for size in shape)


def rearranged(rows: Rows, signature: Signature, shape: Shape) -> Rows:
    """After a slice, a reversal or a pad without interior padding, which gives that shape."""
    if signature.name == ops.PAD:
        shifted = zip(rows, signature.ints("edge_padding_low"), shape)
        found = [[Stretch(at + low, source).within(0, size) for at, source in each] for each, low, size in shifted]
    elif signature.name == REVERSE:
        flipped = signature.ints("dimensions")
        found = [
            [Stretch(size - at - len(source), source[::-1]) for at, source in each[::-1]] if dim in flipped else [*each]
            for dim, (each, size) in enumerate(zip(rows, shape))
        ]
    else:
        bounds = map(range, *map(signature.ints, ("start_indices", "limit_indices", "strides")))
        found = [[_sliced(stretch, kept) for stretch in each] for each, kept in zip(rows, bounds)]
    return tuple(tuple(stretch for stretch in each if stretch.rows) for each in found)


def _sliced(stretch: Stretch, kept: range) -> Stretch:
    at, taken = Stretch(0, kept).from_rows(stretch.at, stretch.at + len(stretch.rows))
    return Stretch(at, stretch.rows[taken.start - stretch.at :: kept.step][: len(taken)])


def view_of(op: Op, may_skip: Callable[[Value], bool], depth: int = _DEEPEST) -> View | None:
    """The op's result as rows of one value. It looks through those values on the way for which `may_skip` holds."""
    if op.name not in REARRANGING or any(op.signature.ints("interior_padding")):
        return None

    def source(value: Value) -> View:
        while value.op and value.op.name in ops.MARKERS and may_skip(value) and may_skip(value.op.operands[0]):
            value = value.op.operands[0]
        found = view_of(value.op, may_skip, depth - 1) if depth and value.op and may_skip(value) else None
        return found or View(value, None, all_rows(value.type.shape))

    if op.name == ops.CONCATENATE:
        operands = [value for value in op.operands if value.type.element_count]
        return _joined(op.signature.get("dimension"), operands, list(map(source, operands))) if operands else None
    inner = source(op.operands[0])
    if op.name == ops.PAD:
        plain = View(op.operands[0], None, all_rows(op.operands[0].type.shape))
        inner = (plain if inner.fill else inner)._replace(fill=op.operands[1])
    return inner._replace(rows=rearranged(inner.rows, op.signature, op.results[0].type.shape))


def _joined(dim: int, operands: list[Value], views: list[View]) -> View | None:
    # The whole between two slices of it may itself be a view, which the slices then look through as well.
    first, start = views[0], 0
    stretches: list[Stretch] = []
    for value, view in zip(operands, views):
        if view._replace(rows=(*view.rows[:dim], first.rows[dim], *view.rows[dim + 1 :])) != first:
            return None
        stretches += [Stretch(start + at, rows) for at, rows in view.rows[dim]]
        start += value.type.shape[dim]
    rows = (*first.rows[:dim], tuple(stretches), *first.rows[dim + 1 :])
    return first._replace(rows=rows) if len(stretches) <= _MOST_STRETCHES else None
