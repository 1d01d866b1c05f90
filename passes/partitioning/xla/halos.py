"""How many rows neighbours exchange where a split dimension is shifted, resized or seen through a window."""

import functools
from collections import defaultdict, deque
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind
from shardfold.dialect.sharding import Layout
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.sites import CONVOLUTION, Site

_MOST_SHARDS = 1024  # past this, a few devices stand for all


class _Piece(NamedTuple):
    device: int  # that needs it
    start: int  # within the shard that holds it
    stop: int


def halos(site: Site, layout: Layout) -> tuple[Collective, ...]:
    """For that layout of the first operand."""
    source, found = site.tensors[0], []
    for dim, axes in enumerate(layout):
        if axes and source.shape[dim] and (rows := _halo_rows(site, dim, total_size(axes))):
            row_bytes = source.local_bytes(layout) / -(-source.shape[dim] // total_size(axes))
            found.append(Collective(CollectiveKind.PERMUTE, axes, rows * row_bytes))
    return tuple(found)


def _halo_rows(site: Site, dim: int, shards: int) -> int:
    signature, size = site.signature, site.tensors[0].shape[dim]
    shard = -(-size // shards)

    def at(key: str, index: int, default: int = 1) -> int:
        return values[index] if (values := signature.ints(key)) else default

    def exchanged(start: int, stride: int = 1, window: int = 1, spread: int = 1) -> int:
        return _exchanged_rows(size * spread, site.tensors[-1].shape[dim], shards, start, stride, window)

    if site.shift:
        rows, rotations = site.shift.starts[dim], site.shift.rotations[dim]
        rotated = sum(min(amount, size - amount, shard) for amount in rotations)
        return exchanged(rows) + rotated
    if signature.name == "stablehlo.reverse":
        return shard if dim in signature.ints("dimensions") and size > 1 else 0
    if signature.name == ops.SLICE:
        return exchanged(at("start_indices", dim), at("strides", dim))
    if signature.name == ops.PAD:
        return exchanged(-at("edge_padding_low", dim), spread=1 + at("interior_padding", dim))
    if signature.name in ("stablehlo.reduce_window", "stablehlo.select_and_scatter"):
        stride = at("window_strides", dim)
        window = (at("window_dimensions", dim) - 1) * at("window_dilations", dim) + 1
        if signature.name == "stablehlo.select_and_scatter":
            return 2 * max(0, window - stride)
        return exchanged(-at("padding", 2 * dim, 0), stride, window)
    if signature.name == CONVOLUTION:
        numbers = stablehlo.ConvDimensionNumbers(signature.attributes["dimension_numbers"])
        if dim not in numbers.input_spatial_dimensions:
            return 0
        index = numbers.input_spatial_dimensions.index(dim)
        kernel = site.tensors[1].shape[numbers.kernel_spatial_dimensions[index]]
        windows = site.tensors[-1].shape[numbers.output_spatial_dimensions[index]]
        # The gradient of a kernel has few windows and a large kernel, and the two swap roles.
        (count, step), (_, advance) = sorted(
            [(kernel, at("rhs_dilation", index)), (windows, at("window_strides", index))]
        )
        overlap = max(0, (count - 1) * step + 1 - advance)
        return int(min(-(-overlap // at("lhs_dilation", index)), size - shard))
    if signature.name == ops.RESHAPE and site.rule.factors[site.rule.mappings[0][dim][0]].kind == Kind.PERMUTATION:
        return shard
    return 0


@functools.lru_cache(maxsize=4096)
def _exchanged_rows(size: int, result_size: int, shards: int, start: int, stride: int, window: int) -> int:
    """Result i is made from `window` rows, from `start + i * stride` on."""
    shard, results = -(-size // shards), -(-result_size // shards)
    if not (shard and results):
        return 0
    needed = (results - 1) * stride + window
    busy = -(-result_size // results)  # the other devices hold only padding
    devices = range(busy) if busy <= _MOST_SHARDS else (0, 1, busy - 2, busy - 1)
    firsts = {device: start + device * results * stride for device in devices}
    left = max([0, *(device * shard - first for device, first in firsts.items() if device)])
    right = max(
        [0, *(first + needed - (device + 1) * shard for device, first in firsts.items() if device < shards - 1)]
    )
    if left + right <= 2 * needed:
        return min(left + right, (shards - 1) * shard)
    return _rows_in_pieces(firsts, needed, size, shard)


def _rows_in_pieces(firsts: dict[int, int], needed: int, size: int, shard: int) -> int:
    """In place of a long halo XLA sends pieces, in rounds in which a device sends one and receives one."""
    queues: dict[int, list[_Piece]] = defaultdict(list)
    for device, first in firsts.items():
        low, high = max(first, 0), min(first + needed, size)
        for holder in range(low // shard, -(-high // shard)) if low < high else ():
            if holder != device:
                queues[holder].append(_Piece(device, max(low - holder * shard, 0), min(high - holder * shard, shard)))
    waiting = [deque(sorted(queues[holder], key=lambda piece: piece.start - piece.stop)) for holder in sorted(queues)]
    rows = 0
    while waiting := [queue for queue in waiting if queue]:
        sent: dict[int, _Piece] = {}
        for queue in waiting:
            if queue[0].device not in sent:
                piece = queue.popleft()
                sent[piece.device] = piece
        # All devices cut the same rows out of their shards.
        rows += max(piece.stop for piece in sent.values()) - min(piece.start for piece in sent.values())
    return rows
