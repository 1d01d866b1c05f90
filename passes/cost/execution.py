"""What an op costs once it is decided which axes split each of its factors."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, joined, total_size
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind, Rule
from shardfold.dialect.sharding import Layout
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.cost.collectives import Collective, CollectiveKind, Tensor, local_shape

CONVOLUTION = "stablehlo.convolution"
CONTRACTIONS = ops.DOTS | {CONVOLUTION, "chlo.ragged_dot"}

Assignment = tuple[Axes, ...]
"""The axes that split each factor."""

# XLA fuses most light ops into their neighbours, so only this share of their bytes goes through memory.
_UNFUSED_SHARE = 0.25


@functools.lru_cache(maxsize=4096)
def _tensor(shape: tuple[int, ...], element_bytes: float) -> Tensor:
    return Tensor(shape, element_bytes)


def tensor_of(type: ValueType) -> Tensor:
    if not type.element_count:  # empty, dynamic or a token: nothing that we can count
        return _tensor((1,) * type.rank, 0)
    return _tensor(type.shape, type.byte_size / type.element_count)


class Site(NamedTuple):
    """An op, apart from its place in the program."""

    signature: Signature
    rule: Rule
    tensors: tuple[Tensor, ...]  # one per slot

    def layout(self, assignment: Sequence[Axes], slot: int) -> Layout:
        return tuple(
            [
                assignment[members[0]]
                if len(members) == 1
                else functools.reduce(joined, (assignment[f] for f in members))
                for members in self.rule.mappings[slot]
            ]
        )

    def factors_of(self, slot: int) -> list[int]:
        return [factor for members in self.rule.mappings[slot] for factor in members]

    def is_expressible(self, assignment: Sequence[Axes]) -> bool:
        """In a compound dimension, a minor factor can be split only once the major ones are fully split."""
        return all(
            total_size(assignment[major]) == self.rule.factors[major].size
            or not any(assignment[f] for f in members[i + 1 :])
            for mapping in self.rule.mappings
            for members in mapping
            for i, major in enumerate(members[:-1])
        )


class Execution(NamedTuple):
    layouts: tuple[Layout, ...]  # in which each slot is consumed or produced
    partial: tuple[Axes, ...]  # along which the results still have to be summed, factor by factor
    halos: tuple[Collective, ...]
    flops: float
    touched_bytes: float


def execute(site: Site, assignment: Assignment) -> Execution:
    layouts = tuple([site.layout(assignment, slot) for slot in range(len(site.tensors))])
    kinds = [factor.kind for factor in site.rule.factors]
    partial = tuple([axes for axes, kind in zip(assignment, kinds) if axes and kind == Kind.REDUCTION])
    touched = sum([tensor.local_bytes(layout) for tensor, layout in zip(site.tensors, layouts)])
    if site.signature.name in CONTRACTIONS:
        return Execution(layouts, partial, _halos(site, layouts), _flops(site, assignment, layouts), touched)
    halos = _halos(site, layouts) if Kind.PERMUTATION in kinds else ()
    return Execution(layouts, partial, halos, 0, _UNFUSED_SHARE * min(touched, _most_touched(site, layouts)))


def _most_touched(site: Site, layouts: Sequence[Layout]) -> float:
    """Indexing ops touch only the slices, however large their table."""
    slices = {"stablehlo.dynamic_update_slice": 1, "stablehlo.dynamic_slice": -1, "stablehlo.gather": -1, ops.SLICE: -1}
    slot = slices.get(site.signature.name)
    return math.inf if slot is None else 2 * site.tensors[slot].local_bytes(layouts[slot])


def _flops(site: Site, assignment: Assignment, layouts: Sequence[Layout]) -> float:
    results = math.prod(local_shape(site.tensors[-1].shape, layouts[-1]))
    if site.signature.name == CONVOLUTION:
        numbers = stablehlo.ConvDimensionNumbers(site.signature.attributes["dimension_numbers"])
        kernel = local_shape(site.tensors[1].shape, layouts[1])
        # A dilated input is mostly zeros, which cost nothing.
        spread = math.prod(site.signature.ints("lhs_dilation"))
        return 2 * results * math.prod(kernel) / max(1, kernel[numbers.kernel_output_feature_dimension] * spread)
    contracted = set(site.factors_of(0)).intersection(site.factors_of(1)).difference(site.factors_of(-1))
    return 2 * results * math.prod(-(-site.rule.factors[f].size // total_size(assignment[f])) for f in contracted)


def _halos(site: Site, layouts: Sequence[Layout]) -> tuple[Collective, ...]:
    """What neighbours exchange where a split dimension is shifted, resized or seen through a window."""
    source, layout = site.tensors[0], layouts[0]
    halos = []
    for dim, axes in enumerate(layout):
        if axes and (rows := _halo_rows(site, dim, total_size(axes))):
            row_bytes = source.local_bytes(layout) / -(-source.shape[dim] // total_size(axes))
            halos.append(Collective(CollectiveKind.PERMUTE, axes, rows * row_bytes))
    return tuple(halos)


def _halo_rows(site: Site, dim: int, shards: int) -> int:
    signature, size = site.signature, site.tensors[0].shape[dim]
    shard = -(-size // shards)
    stride, window, start, result_dim = 1, 1, 0, dim

    def at(key: str, index: int, default: int = 1) -> int:
        return values[index] if (values := signature.ints(key)) else default

    if signature.name == "stablehlo.reverse":
        return shard if dim in signature.ints("dimensions") else 0
    if signature.name == ops.SLICE:
        stride, start = at("strides", dim), at("start_indices", dim)
    elif signature.name == "stablehlo.pad":
        start = -at("edge_padding_low", dim)
        shard *= 1 + at("interior_padding", dim)
    elif signature.name in ("stablehlo.reduce_window", "stablehlo.select_and_scatter"):
        stride, start = at("window_strides", dim), -at("padding", 2 * dim, 0)
        window = (at("window_dimensions", dim) - 1) * at("window_dilations", dim) + 1
        if signature.name == "stablehlo.select_and_scatter":
            return 2 * max(0, window - stride)
    elif signature.name == CONVOLUTION:
        numbers = stablehlo.ConvDimensionNumbers(signature.attributes["dimension_numbers"])
        if dim not in numbers.input_spatial_dimensions:
            return 0
        index = numbers.input_spatial_dimensions.index(dim)
        kernel = site.tensors[1].shape[numbers.kernel_spatial_dimensions[index]]
        windows = site.tensors[-1].shape[numbers.output_spatial_dimensions[index]]
        return min(min(kernel, windows) - 1, size - shard)
    elif signature.name == ops.RESHAPE:
        kinds = [site.rule.factors[factor].kind for factor in site.rule.mappings[0][dim]]
        return shard if kinds[0] == Kind.PERMUTATION else 0
    else:
        return 0
    # Each device computes `windows` results, for which it needs input from `first` to `last`.
    windows = -(-site.tensors[-1].shape[result_dim] // shards)
    left = right = 0
    for device in (0, 1, shards - 2, shards - 1):
        first = device * windows * stride + start
        last = first + (windows - 1) * stride + window
        left = max(left, device * shard - max(first, 0))
        right = max(right, min(last, shards * shard) - (device + 1) * shard)
    return min(left + right, (shards - 1) * min(shard, (windows - 1) * stride + window))
