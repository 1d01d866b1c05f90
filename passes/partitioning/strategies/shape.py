"""Ops that make, move, repeat, cut or join elements without computing on them."""

import itertools
import math
from collections.abc import Iterator, Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.bindings import ir
from shardfold.dialect.factors import Kind, Shape
from shardfold.passes.partitioning.local.builder import array, resized, tensor_type
from shardfold.passes.partitioning.local.combiners import ADD
from shardfold.passes.partitioning.local.exchange import Stretch, exchange, shares_of
from shardfold.passes.partitioning.local.fragments import Local
from shardfold.passes.partitioning.strategies.table import VIEW, Draft, family
from shardfold.passes.partitioning.strategies.windows import Window, dilated_rows
from shardfold.passes.partitioning.views import REVERSE, Rows, all_rows, rearranged


@family(*ops.CONSTANTS)
def splat(draft: Draft) -> Sequence[Local]:
    value = draft.signature.attributes["value"]
    draft.require(isinstance(value, ir.DenseElementsAttr) and value.is_splat)
    type = tensor_type(draft.local_shape(0), draft.site.tensors[0].element)
    return draft.own_op([], value=f"{str(value).rpartition(' : ')[0]} : {type}")


@family(ops.IOTA)
def iota(draft: Draft) -> Sequence[Local]:
    dim, shape = draft.signature.get("iota_dimension"), draft.local_shape(0)
    if not (axes := draft.layouts[0][dim]):
        return draft.own_op([])
    # Counted as integers, since a narrow float would round the offset and the count apart.
    counted = draft.binary("add", draft.iota(shape, dim), draft.offset(axes, shape[dim]))
    return [draft.convert(counted, draft.site.tensors[0].element)]


@family(ops.BROADCAST)
def broadcast(draft: Draft) -> Sequence[Local]:
    draft.require_parallel()
    return draft.own_op(draft.inputs)


@family("stablehlo.triangular_solve")
def triangular_solve(draft: Draft) -> Sequence[Local]:
    """Each right-hand side is solved alone, although the rule does not say so."""
    draft.require(not draft.moving_dims(0))
    return draft.own_op(draft.inputs)


@family(ops.RESHAPE)
def reshape(draft: Draft) -> Sequence[Local]:
    """Where shards end at different elements on the two sides, the devices pass the difference on."""
    (x,), factors = draft.inputs, draft.site.rule.factors
    awkward = {
        f
        for f in draft.split_factors(*Kind)
        if factors[f].kind != Kind.PASS_THROUGH or factors[f].size % total_size(draft.assignment[f])
    }
    if not awkward:
        return draft.own_op([x])
    draft.require(not draft.split_factors(Kind.NEED_REPLICATION) and math.prod(draft.shapes[0]) < 1 << 29)
    groups, result = list(_reshaped_together(*draft.shapes)), draft.local_shape(1)
    x = draft.reshape(x, tuple(math.prod(x.shape[dim] for dim in dims) for dims, _ in groups))
    for index, sides in enumerate(groups):
        if awkward.isdisjoint(f for dim in sides[0] for f in draft.site.rule.mappings[0][dim]):
            continue
        (axes, *minor), (same, *others) = ([draft.layouts[slot][dim] for dim in sides[slot]] for slot in (0, 1))
        draft.require(axes == same and not any(minor + others))
        count, size = (math.prod(shape[dim] for dim in sides[1]) for shape in (result, draft.shapes[1]))
        needs = [
            [Stretch(0, range(size)[start : start + count])] for start in range(0, count * total_size(axes), count)
        ]
        x = exchange(draft, x, index, axes, needs, count, None)
    return [draft.reshape(x, result)]


def _reshaped_together(source: Shape, result: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements on both sides. Those of size 1 are left out."""
    ends = [list(itertools.accumulate(shape, lambda a, b: a * b)) for shape in (source, result)]
    for start, end in itertools.pairwise(sorted({1, *ends[0]} & {1, *ends[1]})):
        first, second = (
            [dim for dim, size in enumerate(shape) if size > 1 and start < own[dim] <= end]
            for shape, own in zip((source, result), ends)
        )
        yield first, second


def _rows_of(draft: Draft) -> Rows:
    draft.require(not any(draft.signature.ints("interior_padding")))
    return draft.site.rows or rearranged(all_rows(draft.shapes[0]), draft.signature, draft.shapes[-1])


@family(VIEW, ops.SLICE, ops.PAD, REVERSE)
def rearrange(draft: Draft) -> Sequence[Local]:
    if draft.site.rows is not None or draft.moving_dims():
        return [_rearranged(draft, _rows_of(draft))]
    if draft.signature.name != ops.SLICE:
        return draft.own_op(draft.inputs)
    ends = zip(draft.signature.ints("limit_indices"), draft.layouts[0], draft.inputs[0].shape)
    return draft.own_op(draft.inputs, limit_indices=array(size if axes else limit for limit, axes, size in ends))


@family(VIEW, ops.SLICE)
def pick_rows(draft: Draft) -> Sequence[Local]:
    """For a result much smaller than a shard: each device puts in the rows that it holds, and all add up."""
    moving = draft.moving_dims()
    draft.require(moving and len(draft.inputs) == 1)
    draft.require(all(draft.shapes[-1][dim] <= draft.inputs[0].shape[dim] for dim in moving))
    draft.combine_by(ADD)
    draft.partial = tuple(draft.layouts[0][dim] for dim in moving)
    draft.layouts[-1] = tuple(() if dim in moving else axes for dim, axes in enumerate(draft.layouts[0]))
    return [_rearranged(draft, _rows_of(draft))]


def _rearranged(draft: Draft, rows: Rows) -> Local:
    x, fill = draft.inputs[0], next(iter(draft.inputs[1:]), None)
    shape, moving = draft.local_shape(-1), draft.moving_dims()
    # What shrinks the tensor comes before what is sent, and what enlarges it after.
    for dim in sorted(
        range(len(shape)), key=lambda dim: 0 if dim in moving else 1 if shape[dim] > x.shape[dim] else -1
    ):
        axes, size = draft.layouts[0][dim], draft.shapes[-1][dim]
        if not axes:
            x = _cut_and_joined(draft, x, dim, rows[dim], size, fill)
        elif not draft.layouts[-1][dim]:
            needs = [rows[dim]] * total_size(axes)
            x = exchange(draft, x, dim, axes, needs, size, draft.nothing(x.element), only_own=True)
        elif dim in moving:
            has_gaps = sum(len(stretch.rows) for stretch in rows[dim]) < size
            x = exchange(draft, x, dim, axes, shares_of(rows[dim], size, axes), shape[dim], fill if has_gaps else None)
    return x


def _cut_and_joined(
    draft: Draft, x: Local, dim: int, stretches: Sequence[Stretch], size: int, fill: Local | None
) -> Local:
    parts, end = [], 0
    for at, rows in stretches:
        forward = rows if rows.step > 0 else rows[::-1]
        part = draft.slice(x, dim, forward.start, forward[-1] + 1, forward.step)
        parts.append(draft.pad(part if rows.step > 0 else draft.reverse(part, dim), dim, at - end, 0, fill))
        end = at + len(rows)
    if not parts:
        return draft.spread(fill or 0, resized(x.shape, dim, size), element=x.element)
    return draft.pad(draft.concatenate(parts, dim), dim, 0, size - end, fill)


@family(ops.PAD)
def dilate(draft: Draft) -> Sequence[Local]:
    (x, fill), moving = draft.inputs, draft.moving_dims()
    lows, highs, gaps = map(draft.signature.ints, ("edge_padding_low", "edge_padding_high", "interior_padding"))
    draft.require(moving and any(gaps))
    for dim in moving:
        x = dilated_rows(draft, x, dim, Window(draft.shapes[-1][dim], 1, 1, lows[dim], gaps[dim] + 1), fill)
    for dim in (dim for dim in range(len(x.shape)) if dim not in moving):
        x = draft.pad(x, dim, lows[dim], highs[dim], fill, gaps[dim])
    return [x]


@family(ops.CONCATENATE)
def concatenate(draft: Draft) -> Sequence[Local]:
    dim = draft.signature.get("dimension")
    if not (axes := draft.layouts[-1][dim]):
        return draft.own_op(draft.inputs)
    draft.require(draft.shapes[-1][dim])
    result, start = None, 0
    for x, shape in zip(draft.inputs, draft.shapes):
        if shape[dim]:
            needs = shares_of([Stretch(start, range(shape[dim]))], draft.shapes[-1][dim], axes)
            result = exchange(draft, x, dim, axes, needs, draft.local_shape(-1)[dim], result)
            start += shape[dim]
    assert result is not None
    return [result]
