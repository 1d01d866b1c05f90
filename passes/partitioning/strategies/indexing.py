"""Ops that read or write at computed indices. On a split table, each device serves the indices that fall in its rows.

Indices past the table's bounds behave as they do unsplit: slices and gathers clamp them, and scatters drop them.
"""

import functools
from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.factors import Kind
from shardfold.passes.partitioning.context import GATHER, Indexing
from shardfold.passes.partitioning.local.builder import array
from shardfold.passes.partitioning.local.combiners import ADD, IDEMPOTENT
from shardfold.passes.partitioning.local.fragments import Local
from shardfold.passes.partitioning.strategies.table import Draft, family

DYNAMIC_SLICE, UPDATE_SLICE = "stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice"


def _signed(draft: Draft, x: Local) -> Local:
    """In a type that holds all its values, and any offset."""
    return draft.convert(x, "i64" if x.element in ("ui32", "i64", "ui64") else draft.index_type)


def _clamped(draft: Draft, x: Local, highest: int) -> Local:
    if x.element.startswith("u") and int(x.element[2:]) >= 32:  # spares 64-bit arithmetic
        return draft.convert(draft.binary("minimum", x, min(highest, 2**32 - 1)), draft.index_type)
    return draft.convert(draft.clamp(_signed(draft, x), 0, highest), draft.index_type)


def _own_row(draft: Draft, row: Local, dim: int) -> Local:
    """A row of the table, counted from the device's first."""
    start = draft.offset(draft.layouts[0][dim], draft.inputs[0].shape[dim])
    return row if start == 0 else draft.binary("subtract", row, draft.convert(draft.scalar(start), row.element))


def _own_starts(draft: Draft, starts: Sequence[Local], lengths: Sequence[int], dims: list[int]) -> list[Local]:
    rows = [_clamped(draft, start, size - length) for start, size, length in zip(starts, draft.shapes[0], lengths)]
    return [_own_row(draft, row, dim) if dim in dims else row for dim, row in enumerate(rows)]


def _shifted(draft: Draft, x: Local, dim: int, start: Local, count: int, rest: Local) -> Local:
    """Rows `start` to `start + count` of `x`, and `rest` where those lie outside it."""
    margin, size = count - 1, x.shape[dim]
    rows = draft.rows(draft.pad(x, dim, margin, margin), dim, draft.binary("add", start, margin), count)
    first = draft.binary("multiply", start, -1)
    return draft.keep_rows(rows, dim, first, draft.binary("add", first, size), rest)


@family(DYNAMIC_SLICE)
def dynamic_slice(draft: Draft) -> Sequence[Local]:
    (x, *starts), moving = draft.inputs, draft.moving_dims()
    if not moving:
        return draft.own_op(draft.inputs, slice_sizes=array(draft.local_shape(-1)))
    draft.combine_by(ADD)
    draft.partial = tuple(draft.layouts[0][dim] for dim in moving)
    draft.layouts[-1] = tuple(() if dim in moving else axes for dim, axes in enumerate(draft.layouts[0]))
    shape, starts = draft.local_shape(-1), _own_starts(draft, starts, draft.shapes[-1], moving)
    x = draft.window(x, starts, tuple(x.shape[dim] if dim in moving else size for dim, size in enumerate(shape)))
    for dim in moving:
        x = _shifted(draft, x, dim, starts[dim], shape[dim], draft.nothing(x.element))
    return [x]


@family(UPDATE_SLICE)
def update_slice(draft: Draft) -> Sequence[Local]:
    """Each device rewrites the stretch of its rows that is nearest to the update, and mostly with what it held."""
    (x, update, *starts), moving = draft.inputs, draft.moving_dims()
    draft.require(not draft.moving_dims(1))
    if not moving:
        return draft.own_op(draft.inputs)
    starts, shape = _own_starts(draft, starts, draft.shapes[1], moving), tuple(map(min, x.shape, update.shape))
    nearest = [draft.clamp(at, 0, x.shape[d] - shape[d]) if d in moving else at for d, at in enumerate(starts)]
    is_new = draft.spread(draft.number(1, "i1"), update.shape)
    for dim in moving:
        skipped = draft.binary("subtract", nearest[dim], starts[dim])
        update = _shifted(draft, update, dim, skipped, shape[dim], draft.number(0, x.element))
        is_new = _shifted(draft, is_new, dim, skipped, shape[dim], draft.number(0, "i1"))
    return draft.own_op([x, draft.select(is_new, update, draft.window(x, nearest, shape)), *nearest])


def _components(draft: Draft, indices: Local, indexing: Indexing) -> dict[int, Local]:
    """The index into each dimension of the table. Each keeps a vector dimension, of size 1."""
    if indexing.vector_dim == len(indices.shape):
        indices = draft.reshape(indices, (*indices.shape, 1))
    return {dim: draft.slice(indices, indexing.vector_dim, at, at + 1) for at, dim in enumerate(indexing.indexed_dims)}


def _searched_dims(draft: Draft, indexing: Indexing, lengths: Sequence[int]) -> list[int]:
    """The split dimensions of the table in which an index picks one row."""
    draft.require(not any(axes for axes in draft.layouts[len(draft.result_slots)][indexing.vector_dim :][:1]))
    split = [dim for dim, axes in enumerate(draft.layouts[0]) if axes and dim not in indexing.table_batch_dims]
    searched = [dim for dim in split if lengths[dim] < draft.shapes[0][dim]]
    draft.require(all(lengths[dim] == 1 and dim in indexing.indexed_dims for dim in searched))
    return searched


@family(GATHER)
def gather(draft: Draft) -> Sequence[Local]:
    (table, indices), indexing, lengths = (
        draft.inputs,
        Indexing.of(draft.signature),
        draft.signature.ints("slice_sizes"),
    )
    draft.require(not draft.split_factors(Kind.NEED_REPLICATION))
    searched, sizes = _searched_dims(draft, indexing, lengths), array(map(min, lengths, table.shape))
    if not searched:
        return draft.own_op(draft.inputs, slice_sizes=sizes)
    components = _components(draft, indices, indexing)
    rows = {dim: _clamped(draft, x, draft.shapes[0][dim] - lengths[dim]) for dim, x in components.items()}
    rows |= {dim: _own_row(draft, rows[dim], dim) for dim in searched}
    indices = draft.concatenate(list(rows.values()), indexing.vector_dim)
    (result,) = draft.own_op([table, indices], slice_sizes=sizes, indices_are_sorted="false")
    if not draft.partial:  # every index is in the device's own rows
        return [result]
    draft.combine_by(ADD)
    found = functools.reduce(
        functools.partial(draft.binary, "and"), (draft.is_within(rows[dim], 0, table.shape[dim]) for dim in searched)
    )
    batch = [dim for dim in range(len(result.shape)) if dim not in indexing.window_dims]
    found = draft.reshape(found, tuple(result.shape[dim] for dim in batch))
    return [draft.select(draft.spread(found, result.shape, batch), result, draft.nothing(result.element))]


@family(ops.SCATTER)
def scatter(draft: Draft) -> Sequence[Local]:
    count, indexing = len(draft.result_slots), Indexing.of(draft.signature)
    tables, indices, updates = draft.inputs[:count], draft.inputs[count], draft.inputs[count + 1 :]
    windows = iter(draft.shapes[count + 1][dim] for dim in indexing.window_dims)
    skipped = {*indexing.collapsed_dims, *indexing.table_batch_dims}
    lengths = [1 if dim in skipped else next(windows) for dim in range(len(draft.shapes[0]))]
    draft.require(not draft.split_factors(Kind.NEED_REPLICATION))
    searched = _searched_dims(draft, indexing, lengths)
    if draft.partial:
        draft.combine_by(draft.site.context.combiner)
        if draft.combiner not in IDEMPOTENT:
            tables = [draft.on_first(x, draft.partial_axes, draft.identity(draft.combiner, x.element)) for x in tables]
    whole = draft.shapes[count]
    padded = [dim for dim, axes in enumerate(draft.layouts[count]) if whole[dim] % total_size(axes)]
    if not (searched or padded):
        return draft.own_op([*tables, indices, *updates])
    rows = {dim: _signed(draft, x) for dim, x in _components(draft, indices, indexing).items()}
    draft.require(rows)
    rows |= {dim: _own_row(draft, rows[dim], dim) for dim in searched}
    indices = draft.concatenate(list(rows.values()), indexing.vector_dim)
    for dim in padded:  # an index out of range drops what the padding holds
        indices = draft.mask_padding(
            indices, dim, draft.layouts[count][dim], whole[dim], draft.number(-1, indices.element)
        )
    return draft.own_op([*tables, indices, *updates], indices_are_sorted="false", unique_indices="false")
