"""Ops that slide a window: each device takes a halo from its neighbours. A prefix sum needs only their totals."""

from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect.axes import total_size
from shardfold.passes.partitioning.context import REDUCE_WINDOW, SELECT_AND_SCATTER
from shardfold.passes.partitioning.local.builder import array, resized
from shardfold.passes.partitioning.local.exchange import Stretch, exchange
from shardfold.passes.partitioning.local.fragments import Local
from shardfold.passes.partitioning.strategies.table import Draft, family

Padding = tuple[int, int]


class Window(NamedTuple):
    """Along one dimension of the first operand, once that is dilated and padded."""

    count: int  # type: ignore[assignment]
    step: int
    length: int
    low_padding: int
    dilation: int = 1


def padding_attribute(padding: Sequence[Padding]) -> str:
    return f"dense<{[list(pair) for pair in padding]}> : tensor<{len(padding)}x2xi64>"


def _halo(draft: Draft, x: Local, dim: int, window: Window, fill: Local) -> tuple[Local, list[int], int]:
    """The undilated rows under each device's windows; the padding that comes before them; and the windows' span."""
    axes, size = draft.layouts[0][dim], draft.shapes[0][dim]
    own = -(-window.count // total_size(axes))
    span = (own - 1) * window.step + window.length
    needs, lows, count = [], [], 1
    for position in range(total_size(axes)):
        start, real = position * own * window.step - window.low_padding, min(own, window.count - position * own)
        first = -(-start // window.dilation)
        last = (start + (real - 1) * window.step + window.length - 1) // window.dilation
        needs.append([Stretch(0, range(first, last + 1)).from_rows(0, size)] if real > 0 else [])
        lows.append(first * window.dilation - start)
        count = max(count, (start + span - 1) // window.dilation - first + 1)
    return exchange(draft, x, dim, axes, needs, count, fill), lows, span


def dilated_rows(draft: Draft, x: Local, dim: int, window: Window, fill: Local) -> Local:
    """The rows under each device's windows, with the padding and the gaps of the dilation filled in."""
    x, lows, span = _halo(draft, x, dim, window, fill)
    gap = window.dilation - 1
    x = draft.pad(x, dim, gap, 2 * gap, fill, gap)
    return draft.rows_by_position(x, dim, draft.layouts[0][dim], [gap - low for low in lows], span)


def rows_under(draft: Draft, x: Local, dim: int, window: Window, fill: Local) -> tuple[Local, Padding, int]:
    """Also returns the padding and the dilation that are left to the op. It must apply the same on all devices."""
    own = -(-window.count // total_size(draft.layouts[0][dim]))
    if own * window.step % window.dilation:
        return dilated_rows(draft, x, dim, window, fill), (0, 0), 1
    x, (low, *_), span = _halo(draft, x, dim, window, fill)
    return x, (low, span - low - (x.shape[dim] - 1) * window.dilation - 1), window.dilation


def _windows_of(draft: Draft, counts: Sequence[int]) -> tuple[list[Window], list[Padding]]:
    signature, ones = draft.signature, [1] * len(counts)
    lengths, steps, gaps, dilations = (
        signature.ints(key) or ones
        for key in ("window_dimensions", "window_strides", "window_dilations", "base_dilations")
    )
    given = signature.ints("padding") or [0] * 2 * len(counts)
    spans = [(length - 1) * gap + 1 for length, gap in zip(lengths, gaps)]
    return list(map(Window, counts, steps, spans, given[::2], dilations)), list(zip(given[::2], given[1::2]))


@family(REDUCE_WINDOW)
def pooling(draft: Draft) -> Sequence[Local]:
    windows, padding = _windows_of(draft, draft.shapes[-1])
    count, combiner = len(draft.result_slots), draft.site.context.combiner
    inputs, inits = draft.inputs[:count], draft.inputs[count:]
    dilations = [window.dilation for window in windows]
    for dim in draft.moving_dims():
        # Back ends skip padding, where the specification applies the initial value. We must add neither.
        draft.require(combiner or draft.site.context.is_picking or (*padding[dim], dilations[dim]) == (0, 0, 1))
        for index, (x, init) in enumerate(zip(inputs, inits)):
            fill = draft.identity(combiner, x.element) if combiner else init
            inputs[index], local_padding, dilations[dim] = rows_under(draft, x, dim, windows[dim], fill)
        padding[dim] = local_padding
    return draft.own_op([*inputs, *inits], padding=padding_attribute(padding), base_dilations=array(dilations))


@family(REDUCE_WINDOW)
def prefix_sum(draft: Draft) -> Sequence[Local]:
    """Each device sums its own rows, and adds the totals of those before it, or for a reversed sum after it."""
    combiner, moving = draft.site.context.combiner, draft.moving_dims()
    draft.require(combiner and draft.site.context.starts_neutral and len(moving) == len(draft.result_slots) == 1)
    assert combiner is not None
    (dim,), (x, init), shape = moving, draft.inputs, draft.shapes[0]
    windows, padding = _windows_of(draft, draft.shapes[-1])
    size, axes, shard = shape[dim], draft.layouts[0][dim], x.shape[dim]
    lengths = resized((1,) * len(shape), dim, size)
    draft.require(draft.shapes[-1] == shape and tuple(draft.signature.ints("window_dimensions")) == lengths)
    draft.require(all(w.step == w.dilation == 1 and w.length == n for w, n in zip(windows, lengths)))
    draft.require(sum(map(any, padding)) == 1 and sorted(padding[dim]) == [0, size - 1])
    is_forward, neutral = padding[dim][0] > 0, draft.identity(combiner, x.element)
    x = draft.mask_padding(x, dim, axes, size, neutral)
    padding[dim] = (shard - 1, 0) if is_forward else (0, shard - 1)
    attributes = {"padding": padding_attribute(padding), "window_dimensions": array(resized(lengths, dim, shard))}
    (sums,) = draft.own_op([x, init], (), **attributes)
    last = shard - 1 if is_forward else 0
    totals = draft.all_gather(draft.slice(sums, dim, last, last + 1), dim, axes)
    first, stop = (0, draft.position(axes)) if is_forward else (draft.offset(axes, 1, 1), total_size(axes))
    carried = draft.reduce(draft.keep_rows(totals, dim, first, stop, neutral), [dim], combiner)
    return [draft.binary(combiner, sums, draft.spread(carried, x.shape, [d for d in range(len(shape)) if d != dim]))]


@family(SELECT_AND_SCATTER)
def pooling_gradient(draft: Draft) -> Sequence[Local]:
    """Each device runs all the windows that touch its rows, so that no results have to be exchanged."""
    (x, source, init), combiner = draft.inputs, draft.site.context.combiner
    windows, padding = _windows_of(draft, draft.shapes[1])
    starts = {}
    for dim in draft.moving_dims():
        count, step, length, low, _ = windows[dim]
        axes, size, shard = draft.layouts[0][dim], draft.shapes[0][dim], x.shape[dim]
        draft.require(combiner or padding[dim] == (0, 0))
        owned = [range(start, min(start + shard, size)) for start in range(0, shard * total_size(axes), shard)]
        touching = [
            range(-(-(rows.start + low - length + 1) // step), (rows.stop - 1 + low) // step + 1) for rows in owned
        ]
        touching = [each if rows else each[:0] for each, rows in zip(touching, owned)]
        most = max(1, *map(len, touching))
        real = [Stretch(0, each).from_rows(0, count) for each in touching]
        covered = [
            Stretch(at * step, range(rows.start * step - low, rows[-1] * step - low + length) if rows else range(0))
            for at, rows in real
        ]
        # A window that does not exist scatters the initial value, which is neutral.
        source = exchange(draft, source, dim, axes, [[each] for each in real], most, init)
        fill = draft.identity(combiner, x.element) if combiner else draft.number(0, x.element)
        x = exchange(
            draft, x, dim, axes, [[each.from_rows(0, size)] for each in covered], (most - 1) * step + length, fill
        )
        starts[dim] = [rows.start - each.start * step + low if rows else None for rows, each in zip(owned, touching)]
        padding[dim] = (0, 0)
    draft.require(not starts or draft.site.context.starts_neutral)
    (result,) = draft.own_op([x, source, init], [x.shape], padding=padding_attribute(padding))
    for dim, firsts in starts.items():
        result = draft.rows_by_position(result, dim, draft.layouts[0][dim], firsts, draft.local_shape(0)[dim])
    return [result]
