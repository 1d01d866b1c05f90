"""Finds the slices, pads and concatenations that XLA merges into one exchange between neighbours."""

from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.partitioning.plan import Plan

_SHIFTING = frozenset({ops.SLICE, ops.PAD, ops.CONCATENATE})


class Shift(NamedTuple):
    """One op's part in such a group. The last op stands for all of it, and the others pass their operand on."""

    shape: tuple[int, ...]  # of the group's operand
    is_last: bool
    starts: tuple[int, ...]  # for each dimension, the operand's row that comes first in the result
    rotations: tuple[tuple[int, ...], ...]  # and by how many rows copies of the operand are rotated


def shift_of(op: Op, plan: Plan) -> Shift | None:
    if op.signature.name not in _SHIFTING:
        return None
    if shift := _ending_at(op, plan):
        return shift
    user = _only_user(op.results[0], plan)
    if user and (op.name, user.name) in ((ops.SLICE, ops.CONCATENATE), (ops.PAD, ops.SLICE)):
        shift = _ending_at(user, plan)
    if shift and op.operands[0].type.shape == shift.shape:
        return Shift(shift.shape, False, (0,) * len(shift.shape), ((),) * len(shift.shape))
    return None


def _ending_at(op: Op, plan: Plan) -> Shift | None:
    if op.name == ops.CONCATENATE:
        return _wrapping(op, plan)
    if op.name != ops.SLICE or not (pad := _maker(op, 0, ops.PAD, plan)):
        return None
    if any(pad.signature.ints("interior_padding")) or set(op.signature.ints("strides")) != {1}:
        return None
    pairs = zip(op.signature.ints("start_indices"), pad.signature.ints("edge_padding_low"))
    starts = tuple(start - low for start, low in pairs)
    return Shift(pad.operands[0].type.shape, True, starts, ((),) * len(starts))


def _wrapping(op: Op, plan: Plan) -> Shift | None:
    """A tensor's end before its beginning, as in a roll; or the whole between two slices of it, as in padding."""
    dim, count = op.signature.get("dimension"), len(op.operands)
    outer = [maker for index in (0, count - 1) if (maker := _maker(op, index, ops.SLICE, plan))]
    if count not in (2, 3) or len(outer) != 2:
        return None
    source, *others = [
        *(_source(each, 0, plan) for each in outer),
        *(_source(op, i, plan) for i in range(1, count - 1)),
    ]
    if not source or any(other is not source for other in others):
        return None
    shape, rows = source.type.shape, [piece.type.shape[dim] for piece in op.operands]
    if any(set(each.signature.ints("strides")) != {1} for each in outer):
        return None
    if [*shape[:dim], sum(rows), *shape[dim + 1 :]] != list(op.results[0].type.shape):
        return None
    rotations: tuple[int, ...]
    if count == 3:
        start, rotations = -rows[0], (rows[0], rows[-1]) * 4  # once padded, the copies no longer line up
    elif sum(rows) == shape[dim] and [each.signature.ints("start_indices")[dim] for each in outer] == [rows[1], 0]:
        start, rotations = 0, (rows[0],)
    else:
        return None
    dims = range(len(shape))
    return Shift(shape, True, tuple(start * (d == dim) for d in dims), tuple(rotations * (d == dim) for d in dims))


def _is_idle_marker(op: Op, plan: Plan) -> bool:
    is_marker = op.name in (ops.CONSTRAINT, ops.RESHARD) and (op, 0) not in plan.routes
    return is_marker and plan.layout_of(op.operands[0]) == plan.layout_of(op.results[0])


def _source(user: Op, index: int, plan: Plan) -> Value | None:
    """None if the plan reshards it on the way."""
    value = user.operands[index]
    while value.op and _is_idle_marker(value.op, plan):
        value = value.op.operands[0]
    return None if (user, index) in plan.routes else value


def _maker(user: Op, index: int, name: str, plan: Plan) -> Op | None:
    """The op of that name that makes the operand for this user alone."""
    value = _source(user, index, plan)
    return value.op if value and value.op and value.op.name == name and _only_user(value, plan) is user else None


def _only_user(value: Value, plan: Plan) -> Op | None:
    while len(value.uses) == 1 and _is_idle_marker(value.uses[0][0], plan):
        value = value.uses[0][0].results[0]
    return value.uses[0][0] if len(value.uses) == 1 else None
