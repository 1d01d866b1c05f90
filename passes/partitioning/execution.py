"""What an op costs once it is decided which axes split each of its factors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind
from shardfold.dialect.sharding import Layout
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind, local_shape
from shardfold.passes.partitioning.sites import CONTRACTIONS, CONVOLUTION, Site
from shardfold.passes.partitioning.xla.halos import halo_rows

Assignment = tuple[Axes, ...]
"""The axes that split each factor."""

# XLA fuses most light ops into their neighbours, so only this share of their bytes goes through memory.
_UNFUSED_SHARE = 0.25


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
    source, layout = site.tensors[0], layouts[0]
    halos = []
    for dim, axes in enumerate(layout):
        if axes and (rows := halo_rows(site, dim, total_size(axes))):
            row_bytes = source.local_bytes(layout) / -(-source.shape[dim] // total_size(axes))
            halos.append(Collective(CollectiveKind.PERMUTE, axes, rows * row_bytes))
    return tuple(halos)
