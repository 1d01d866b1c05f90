"""Finds the slices, pads and concatenations that XLA merges into one exchange between neighbours."""

from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.shardy.exporting.reshards import layout_of

_SHIFTING = frozenset({ops.SLICE, ops.PAD, ops.CONCATENATE})


class Shift(NamedTuple):
    """One op's part in such a group. The last op stands for all of it, and the others pass their operand on."""

    shape: tuple[int, ...]  # of the group's operand
    is_last: bool
    starts: tuple[int, ...]  # for each dimension, the operand's row that comes first in the result
    rotations: tuple[tuple[int, ...], ...]  # and by how many rows copies of the operand are rotated


def shift_of(op: Op) -> Shift | None:
    if op.signature.name not in _SHIFTING:
        return None
    if shift := _ending_at(op):
        return shift
    user = _only_user(op.results[0])
    if user and (op.name, user.name) in ((ops.SLICE, ops.CONCATENATE), (ops.PAD, ops.SLICE)):
        shift = _ending_at(user)
    if shift and op.operands[0].type.shape == shift.shape:
        return Shift(shift.shape, False, (0,) * len(shift.shape), ((),) * len(shift.shape))
    return None


def _ending_at(op: Op) -> Shift | None:
    if op.name == ops.CONCATENATE:
        return _wrapping(op)
    pad = _behind_markers(op.operands[0]).op
    if op.name != ops.SLICE or not pad or pad.name != ops.PAD or _only_user(pad.results[0]) is not op:
        return None
    if any(pad.signature.ints("interior_padding")) or set(op.signature.ints("strides")) != {1}:
        return None
    pairs = zip(op.signature.ints("start_indices"), pad.signature.ints("edge_padding_low"))
    starts = tuple(start - low for start, low in pairs)
    return Shift(pad.operands[0].type.shape, True, starts, ((),) * len(starts))


def _wrapping(op: Op) -> Shift | None:
    """A tensor's end before its beginning, as in a roll; or the whole between two slices of it, as in padding."""
    dim, pieces = op.signature.get("dimension"), list(map(_behind_markers, op.operands))
    outer = [piece.op for piece in (pieces[0], pieces[-1]) if piece.op and piece.op.name == ops.SLICE]
    if len(pieces) not in (2, 3) or len(outer) != 2 or any(_only_user(each.results[0]) is not op for each in outer):
        return None
    source, *others = [*(_behind_markers(each.operands[0]) for each in outer), *pieces[1:-1]]
    shape, rows = source.type.shape, [piece.type.shape[dim] for piece in pieces]
    if any(other is not source for other in others) or any(set(e.signature.ints("strides")) != {1} for e in outer):
        return None
    if [*shape[:dim], sum(rows), *shape[dim + 1 :]] != list(op.results[0].type.shape):
        return None
    rotations: tuple[int, ...]
    if len(pieces) == 3:
        start, rotations = -rows[0], (rows[0], rows[-1]) * 4  # once padded, the copies no longer line up
    elif sum(rows) == shape[dim] and [each.signature.ints("start_indices")[dim] for each in outer] == [rows[1], 0]:
        start, rotations = 0, (rows[0],)
    else:
        return None
    dims = range(len(shape))
    return Shift(shape, True, tuple(start * (d == dim) for d in dims), tuple(rotations * (d == dim) for d in dims))


def _is_idle_marker(op: Op) -> bool:
    return op.name in (ops.CONSTRAINT, ops.RESHARD) and layout_of(op.operands[0]) == layout_of(op.results[0])


def _behind_markers(value: Value) -> Value:
    while value.op and _is_idle_marker(value.op):
        value = value.op.operands[0]
    return value


def _only_user(value: Value) -> Op | None:
    while len(value.uses) == 1 and _is_idle_marker(value.uses[0][0]):
        value = value.uses[0][0].results[0]
    return value.uses[0][0] if len(value.uses) == 1 else None
