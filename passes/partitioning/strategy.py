"""A strategy is one way to run one op on a mesh. Most of it follows from the op's rule."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, merged, total_size
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.partitioning.collectives import Collective, Prices, local_shape
from shardfold.passes.partitioning.kernels import kernel_work
from shardfold.passes.partitioning.local.combiners import ADD
from shardfold.passes.partitioning.local.fragments import Fragment
from shardfold.passes.partitioning.sites import CONTRACTIONS, CONVOLUTION, RAGGED_DOT, Site

Assignment = tuple[Axes, ...]
"""The axes that split each factor."""

VIEWS = frozenset({ops.BROADCAST, ops.RESHAPE, ops.IOTA})
"""Ops that compilers fuse into their users, so that they take neither time nor memory."""

# Most light ops are fused into their neighbours, so only this share of their bytes goes through memory.
_UNFUSED_SHARE = 0.25


class Strategy(NamedTuple):
    layouts: tuple[Layout, ...]  # in which each slot is consumed or produced
    partial: tuple[Axes, ...]  # along which the results still have to be combined, factor by factor
    flops: float
    touched_bytes: float
    collectives: tuple[Collective, ...] = ()  # within the op, such as halos
    combiner: str = ADD
    fragment: Fragment | None = None  # None if it is XLA that runs the op

    @property
    def partial_axes(self) -> Axes:
        return merged(sum(self.partial, ())) if self.partial else ()


def by_rule(site: Site, assignment: Assignment) -> Strategy:
    """All but what happens within the op."""
    layouts = tuple([site.layout(assignment, slot) for slot in range(len(site.tensors))])
    factors = site.rule.factors
    partial = tuple([axes for axes, factor in zip(assignment, factors) if axes and factor.kind == Kind.REDUCTION])
    touched = sum([tensor.local_bytes(layout) for tensor, layout in zip(site.tensors, layouts)])
    if site.rule.work:
        flops, stated = site.rule.work.at([-(-f.size // total_size(axes)) for f, axes in zip(factors, assignment)])
        return Strategy(layouts, partial, flops, touched if stated is None else stated)
    if site.signature.name == ops.CUSTOM_CALL and (work := kernel_work(site, layouts)):
        return Strategy(layouts, partial, work.flops, work.touched_bytes or touched)
    if site.signature.name in CONTRACTIONS:
        return Strategy(layouts, partial, _flops(site, assignment, layouts), touched)
    return Strategy(layouts, partial, 0, _UNFUSED_SHARE * min(touched, _most_touched(site, layouts)))


def compute_seconds(site: Site, strategy: Strategy, prices: Prices) -> float:
    if site.signature.name in VIEWS or site.signature.name in ops.CONSTANTS or site.is_merged_away or not site.tensors:
        return 0
    return prices.compute_seconds(strategy.flops, strategy.touched_bytes, site.tensors[0].element)


def own_seconds(site: Site, strategy: Strategy, mesh: Mesh, prices: Prices) -> float:
    """Of the op alone, without the reshards around it, and with nothing overlapped."""
    return compute_seconds(site, strategy, prices) + sum([prices.seconds(each, mesh) for each in strategy.collectives])


def group_count(ragged_dot: Site) -> int:
    return ragged_dot.tensors[2].shape[-1]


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
    if site.signature.name == RAGGED_DOT and site.factors_of(2)[-1] in site.factors_of(-1):
        results //= group_count(site) or 1  # each row of the contraction goes to one group's result
    contracted = set(site.factors_of(0)).intersection(site.factors_of(1)).difference(site.factors_of(-1))
    return 2 * results * math.prod(-(-site.rule.factors[f].size // total_size(assignment[f])) for f in contracted)
