"""Predicts how XLA's partitioner runs one op, given the layouts of its operands and results."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, is_prefix, joined, total_size, truncated, without_axes
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.rules import SHARDY_RULES
from shardfold.dialect.sharding import Layout
from shardfold.dialect.signature import Signature
from shardfold.passes.partitioning.cheapest import axes_by_factor
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.context import GATHER, Indexing
from shardfold.passes.partitioning.profiles import CPU, Profile
from shardfold.passes.partitioning.router import Route
from shardfold.passes.partitioning.sites import CONTRACTIONS, CONVOLUTION, Site
from shardfold.passes.partitioning.strategies.indexing import UPDATE_SLICE
from shardfold.passes.partitioning.strategies.reduction import TOP_K
from shardfold.passes.partitioning.strategy import Assignment, Strategy, by_rule
from shardfold.passes.partitioning.xla.contraction import split_contraction
from shardfold.passes.partitioning.xla.halos import halos
from shardfold.passes.partitioning.xla.reshard import first_slice, reshard

_KNOWN_CALLS = ("@mhlo.", "@X64", "@CustomSPMDPartitioning", "@PartialReduce", "@QrDecompositionBlock")
_RELOCATING = ("stablehlo.sort", ops.CONCATENATE)  # these move axes to another dimension rather than gather


class Partitioning(NamedTuple):
    strategy: Strategy
    routes: Sequence[Sequence[Layout]]  # for each operand, the layouts that it passes through


def xla_strategy(site: Site, assignment: Assignment) -> Strategy:
    strategy = by_rule(site, assignment)
    if site.signature.name == "stablehlo.reduce" and site.rule.operand_count > 2 and (axes := strategy.partial_axes):
        # No all-reduce combines several results at once, as an argmax does, so the partial ones are gathered.
        results = zip(site.tensors[site.rule.operand_count :], strategy.layouts[site.rule.operand_count :])
        sizes = [tensor.local_bytes(layout) * total_size(axes) for tensor, layout in results]
        gathers = tuple(Collective(CollectiveKind.ALL_GATHER, axes, size) for size in sizes)
        return strategy._replace(partial=(), collectives=gathers)
    may_shift = site.signature.name == CONVOLUTION or any(f.kind == Kind.PERMUTATION for f in site.rule.factors)
    return strategy._replace(collectives=halos(site, strategy.layouts[0])) if may_shift else strategy


def partition(site: Site, layouts: Sequence[Layout], mesh: Mesh, profile: Profile = CPU) -> Partitioning:
    held = axes_by_factor(site, layouts, mesh)
    operands = range(site.rule.operand_count)
    waypoints: list[list[Assignment]] = [[] for _ in operands]
    assignment: Assignment
    if site.signature.name == CONVOLUTION and _is_gathered_for_groups(site, held, mesh):
        assignment = _follow(site, held, [])
    elif site.signature.name in ops.DOTS or site.signature.name == CONVOLUTION:
        kept = [{f: () if must_be_whole(site, f) else axes for f, axes in each.items()} for each in held]
        assignment, waypoints = split_contraction(site, kept, mesh)
    elif site.signature.name in (GATHER, ops.SCATTER):
        # XLA tries its several ways to split these, and takes the cheapest.
        ways = _ways_to_index(site, held)
        choices = dict.fromkeys(_follow(site, ways, order) for order in itertools.permutations(range(len(ways))))
        assignment = min(choices, key=lambda choice: _sent_bytes(site, xla_strategy(site, choice), layouts, mesh))
    elif profile.gathers_narrow and _shrinks_before_resharding(site):
        assignment = _follow(site, held, [0])
    elif leaders := _leaders(site, layouts, held):
        assignment = _follow(site, held, leaders)
    else:  # a reshape that neither side can lead keeps the axes on which they agree
        agreed = {f: axes for f, axes in held[0].items() if held[-1].get(f) == axes} if held else {}
        assignment = _follow(site, [agreed if site.signature.name == ops.RESHAPE else {}], [0])
    strategy = xla_strategy(site, assignment)
    routes = [[*(site.layout(each, slot) for each in waypoints[slot]), strategy.layouts[slot]] for slot in operands]
    return Partitioning(strategy, routes)


def natural_results(site: Site, layouts: Sequence[Layout], mesh: Mesh) -> list[Layout]:
    """For each operand, the result's layout if that operand has its way, and the others fill in."""
    held, operands = axes_by_factor(site, layouts, mesh), range(site.rule.operand_count)
    return [site.layout(_follow(site, held, [leader, *operands]), -1) for leader in operands]


def _is_gathered_for_groups(site: Site, held: list[dict[int, Axes]], mesh: Mesh) -> bool:
    """XLA splits a grouped convolution only if it is depthwise, or if each device has whole groups of its own."""
    numbers = stablehlo.ConvDimensionNumbers(site.signature.attributes["dimension_numbers"])
    grouped = {
        "feature_group_count": numbers.input_feature_dimension,
        "batch_group_count": numbers.input_batch_dimension,
    }
    for key, dim in grouped.items():
        if (count := site.signature.get(key, 1)) > 1:
            sizes = site.tensors[0].shape[dim], site.tensors[1].shape[numbers.kernel_output_feature_dimension]
            tiles = {total_size(each.get(site.rule.mappings[0][dim][0], ())) for each in held[:2]}
            return sizes != (count, count) and tiles != {mesh.device_count}
    return False


def _ways_to_index(site: Site, held: list[dict[int, Axes]]) -> list[dict[int, Axes]]:
    """XLA keeps the axes of the table's windows, of its indexed dimensions, or of the indices; never of the slices."""
    indices = len(site.tensors) - site.rule.operand_count
    in_slices = site.factors_of(indices + 1 if site.signature.name == ops.SCATTER else -1)
    windows = {factor: axes for factor, axes in held[0].items() if factor in in_slices}
    return [windows, {factor: axes for factor, axes in held[0].items() if factor not in windows}, held[indices]]


def _shrinks_before_resharding(site: Site) -> bool:
    """A narrowing conversion is moved ahead of collectives. A slice is parted from its result's sharding by the reshape
    that drops a dimension of size 1."""
    if site.signature.name == "stablehlo.convert":
        return site.tensors[1].element_bytes < site.tensors[0].element_bytes
    return site.signature.name == "stablehlo.dynamic_slice" and 1 in site.tensors[0].shape


def _sent_bytes(site: Site, strategy: Strategy, layouts: Sequence[Layout], mesh: Mesh) -> float:
    moves = [
        reshard(tensor, layouts[slot], strategy.layouts[slot], mesh)
        if slot < site.rule.operand_count
        else finish(site, slot, strategy, layouts[slot], mesh)
        for slot, tensor in enumerate(site.tensors)
    ]
    return sum(collective.sent_bytes for move in moves for collective in move.collectives)


def must_be_whole(site: Site, factor: int) -> bool:
    """Whether XLA gathers the factor, or moves its axes elsewhere, before it runs the op."""
    kind = site.rule.factors[factor].kind
    if site.shift:
        return False
    if site.signature.label in TOP_K or _is_opaque(site.signature):
        return True
    if site.signature.name == CONVOLUTION and _is_grouped(site):
        return True
    if kind == Kind.REDUCTION and site.signature.name == CONVOLUTION:
        return _is_on_dilated_input(site, factor)
    if kind == Kind.PERMUTATION and site.signature.name == UPDATE_SLICE:
        # A single row lands on one device, which alone writes it.
        dim = site.factors_of(0).index(factor) if factor in site.factors_of(0) else None
        return dim is None or site.tensors[1].shape[dim] > 1
    if kind == Kind.NEED_REPLICATION and site.signature.name == ops.SCATTER:
        return not _takes_one_row(site, factor)
    return kind == Kind.NEED_REPLICATION or (kind == Kind.PERMUTATION and site.signature.name == ops.CONCATENATE)


def _takes_one_row(scatter: Site, factor: int) -> bool:
    """Whether it is an indexed dimension of the table, along which a window has size 1."""
    indexing, updates = Indexing.of(scatter.signature), scatter.tensors[scatter.rule.operand_count - 1].shape
    dropped = {*indexing.collapsed_dims, *indexing.table_batch_dims}
    windowed = [(dim, members) for dim, members in enumerate(scatter.rule.mappings[0]) if dim not in dropped]
    return any(
        factor in members and dim in indexing.indexed_dims and updates[window] == 1
        for (dim, members), window in zip(windowed, indexing.window_dims)
    )


@functools.lru_cache(maxsize=1024)
def _is_opaque(signature: Signature) -> bool:
    """XLA's partitioner reads no rules. It splits a custom call only if it has code for that target."""
    if signature.name != ops.CUSTOM_CALL:
        return not signature.name.startswith(("stablehlo.", "chlo.", "mhlo.", "sdy.")) and "." in signature.name
    is_batched = "num_batch_dims" in signature.attributes.get("mhlo.frontend_attributes", ())
    return not (is_batched or signature.label in SHARDY_RULES or signature.label.startswith(_KNOWN_CALLS))


def _is_grouped(site: Site) -> bool:
    """And not depthwise, which XLA does split."""
    features = stablehlo.ConvDimensionNumbers(site.signature.attributes["dimension_numbers"]).input_feature_dimension
    return bool(1 < site.signature.get("feature_group_count", 1) < site.tensors[0].shape[features])


def _is_on_dilated_input(site: Site, factor: int) -> bool:
    spatial = stablehlo.ConvDimensionNumbers(site.signature.attributes["dimension_numbers"]).input_spatial_dimensions
    dilations = zip(spatial, site.signature.ints("lhs_dilation"))
    return any(dilation > 1 and factor in site.rule.mappings[0][dim] for dim, dilation in dilations)


def _leaders(site: Site, layouts: Sequence[Layout], held: list[dict[int, Axes]]) -> list[int]:
    """The slots whose axes the op adopts, the first having its way where they clash."""
    name, result = site.signature.name, site.rule.operand_count
    if result == len(layouts):
        return []
    if site.signature.is_elementwise:
        # One reshard of the result is cheaper than one of each operand.
        agree = result > 1 and len(set(layouts[:result])) == 1
        return [0] if agree else [result]
    if name in ("stablehlo.reduce", "stablehlo.sort"):
        return [0]
    if name == ops.RESHAPE:
        return [slot for slot in (result, 0) if site.layout(_follow(site, held, [slot]), slot) == layouts[slot]][:1]
    has_reductions = any(factor.kind == Kind.REDUCTION for factor in site.rule.factors)
    return [result, 0] if has_reductions else [result]


def _follow(site: Site, held: list[dict[int, Axes]], leaders: Iterable[int]) -> Assignment:
    assignment: list[Axes] = [()] * len(site.rule.factors)
    evicted: Axes = ()
    for slot in leaders:
        for factor, axes in held[slot].items():
            if must_be_whole(site, factor):
                evicted += axes
            elif axes and not assignment[factor]:
                taken = sum(assignment, ())
                assignment[factor] = truncated(axes, lambda axis, _: axis.clipped(taken))  # noqa: B023 (called at once)
                if not site.is_expressible(assignment):
                    assignment[factor] = ()
    if evicted and site.signature.name in _RELOCATING:
        for factor, axes in enumerate(assignment):
            if not must_be_whole(site, factor) and site.rule.factors[factor].size % total_size(axes + evicted) == 0:
                assignment[factor] = joined(axes, evicted)
                break
    return tuple(assignment)


def finish(site: Site, slot: int, strategy: Strategy, wanted: Layout, mesh: Mesh, profile: Profile = CPU) -> Route:
    """Sums a result's partial values, and takes it to the wanted layout."""
    tensor, produced = site.tensors[slot], strategy.layouts[slot]
    rest = reshard(tensor, produced, wanted, mesh)
    if not strategy.partial:
        return rest
    # XLA sums one contracted dimension at a time, the first one last.
    sums = list(reversed(strategy.partial))
    last_before_slice, cut = len(sums) - 1, first_slice(produced, wanted, mesh)
    may_scatter = not profile.scatters_exactly or _is_cut_by(produced, cut, sums[-1])
    if site.signature.name in CONTRACTIONS:
        # After a dot, though, axes that fill a dimension of the result go first, together.
        summed = sum(sums, ())
        filling = [axes for axes in wanted if axes and not without_axes(axes, summed)]
        others = [axes for group in sums if (axes := without_axes(group, sum(filling, ())))]
        if filling and not any(without_axes(axes, sum(wanted, ())) != axes for axes in others):
            sums, last_before_slice = filling + others, len(filling) - 1
            may_scatter = True
    whole, sliced = tensor.local_bytes(produced), tensor.local_bytes(cut)
    collectives = []
    for index, axes in enumerate(sums):
        collective = Collective(CollectiveKind.ALL_REDUCE, axes, whole)
        if index == last_before_slice and may_scatter:
            # TPU and GPU back ends fuse an all-reduce with a slice that drops at least as much as the group's size.
            if sliced * total_size(axes) <= whole:
                collective = Collective(CollectiveKind.REDUCE_SCATTER, axes, whole / total_size(axes))
            whole = sliced
        collectives.append(collective)
    return rest._replace(collectives=(*collectives, *rest.collectives))


def _is_cut_by(produced: Layout, cut: Layout, summed: Axes) -> bool:
    """Whether each device keeps the part of one dimension that a reduce-scatter over those axes would give it."""
    changes = [(before, after) for before, after in zip(produced, cut) if total_size(before) != total_size(after)]
    if len(changes) != 1 or total_size(changes[0][1]) != total_size(changes[0][0] + summed):
        return False
    ((before, after),) = changes
    # Other axes are put in place by a permute, after a slice that follows the group's order.
    return after == joined(before, summed) or not all(map(is_prefix, produced, cut))
