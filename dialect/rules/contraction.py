"""Contractions, reductions and windowed ops."""

from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind, Rule, RuleBuilder
from shardfold.dialect.rules.registry import OpFacts, rule
from shardfold.dialect.rules.shape import permuted_if
from shardfold.dialect.signature import Signature

LHS, RHS, RESULT = 0, 1, 2


@rule("stablehlo.dot_general")
def dot_general(op: OpFacts) -> Rule:
    numbers = stablehlo.DotDimensionNumbers(op.signature.attributes["dot_dimension_numbers"])
    batch = list(zip(numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions))
    return _dot(op, batch, list(zip(numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions)))


@rule("stablehlo.dot")
def dot(op: OpFacts) -> Rule:
    return _dot(op, [], [(len(op.shapes[LHS]) - 1, 0)])


def _dot(op: OpFacts, batch: list[tuple[int, int]], contracting: list[tuple[int, int]]) -> Rule:
    factors = op.new_rule()
    places = [{LHS: lhs, RHS: rhs} for lhs, rhs in batch]
    for side in (LHS, RHS):
        paired = {pair[side] for pair in batch + contracting}
        places += [{side: dim} for dim in range(len(op.shapes[side])) if dim not in paired]
    for dim, place in enumerate(places):
        factors.add(op.result[dim], place | {RESULT: dim})
    for lhs, rhs in contracting:
        factors.add(op.shapes[LHS][lhs], {LHS: lhs, RHS: rhs}, Kind.REDUCTION)
    return factors.build()


@rule("stablehlo.reduce")
def reduce(op: OpFacts) -> Rule:
    factors = op.new_rule()
    reduced = op.signature.ints("dimensions")
    inputs = range(op.operand_count // 2)
    kept = 0
    for dim, size in enumerate(op.shapes[0]):
        if dim in reduced:
            factors.add(size, dict.fromkeys(inputs, dim), Kind.REDUCTION)
        else:
            factors.add(size, dict.fromkeys(inputs, dim) | dict.fromkeys(op.result_slots, kept))
            kept += 1
    return factors.build()


def _is_windowed(signature: Signature, dim: int, *keys: str) -> bool:
    """Whether there is padding on that dimension, or one of the attributes is not 1 there."""
    if any(signature.ints("padding")[2 * dim : 2 * dim + 2]):
        return True
    return any(values[dim] != 1 for values in map(signature.ints, keys) if values)


@rule("stablehlo.reduce_window")
def reduce_window(op: OpFacts) -> Rule:
    factors = op.new_rule()
    keys = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    for dim, size in enumerate(op.result):
        windowed = _is_windowed(op.signature, dim, *keys)
        factors.share(size, dim, permuted_if(windowed), blocked=windowed and op.conservative)
    return factors.build()


@rule("stablehlo.select_and_scatter")
def select_and_scatter(op: OpFacts) -> Rule:
    factors = op.new_rule()
    operand, source, result = 0, 1, 3
    for dim, size in enumerate(op.result):
        if _is_windowed(op.signature, dim, "window_dimensions", "window_strides"):
            factors.add(op.shapes[source][dim], {source: dim}, Kind.NEED_REPLICATION, blocked=op.conservative)
            factors.add(size, {operand: dim, result: dim}, Kind.PERMUTATION, blocked=op.conservative)
        else:
            factors.share(size, dim)
    return factors.build()


@rule("stablehlo.batch_norm_inference")
def batch_norm(op: OpFacts) -> Rule:
    """Also fits the training and gradient ops, whose vectors are sums over the other dimensions."""
    factors = op.new_rule()
    shape, feature = op.shapes[0], op.signature.get("feature_index")
    tensors = [slot for slot, other in enumerate(op.shapes) if other == shape]
    others = Kind.PASS_THROUGH if len(op.result_slots) == 1 else Kind.REDUCTION
    for dim, size in enumerate(shape):
        if dim == feature:
            factors.add(size, dict.fromkeys(range(len(op.shapes)), 0) | dict.fromkeys(tensors, dim))
        else:
            factors.add(size, dict.fromkeys(tensors, dim), others)
    return factors.build()


@rule("stablehlo.convolution")
def convolution(op: OpFacts) -> Rule:
    factors = op.new_rule()
    numbers = stablehlo.ConvDimensionNumbers(op.signature.attributes["dimension_numbers"])
    batch_groups, feature_groups = op.signature.get("batch_group_count"), op.signature.get("feature_group_count")
    input_batch, input_feature = {LHS: numbers.input_batch_dimension}, {LHS: numbers.input_feature_dimension}
    output_feature = {RHS: numbers.kernel_output_feature_dimension, RESULT: numbers.output_feature_dimension}

    def add_within_groups(size: int, groups: int, on_input: dict[int, int], other: dict[int, int], kind: Kind) -> None:
        if size == 1 and groups > 1:  # the group factor fills the input's dimension
            factors.add(1, other, Kind.NEED_REPLICATION)
        else:
            factors.add(size, on_input | other, kind)

    if batch_groups > 1:
        factors.add(batch_groups, input_batch | output_feature)
    batch = numbers.output_batch_dimension
    add_within_groups(op.result[batch], batch_groups, input_batch, {RESULT: batch}, Kind.PASS_THROUGH)
    if not op.conservative:
        spatial = (numbers.input_spatial_dimensions, numbers.kernel_spatial_dimensions)
        for index, dims in enumerate(zip(*spatial, numbers.output_spatial_dimensions)):
            _add_spatial_factors(op, factors, index, dims)
    if feature_groups > 1:
        factors.add(feature_groups, input_feature | output_feature)
    depth = numbers.kernel_input_feature_dimension
    add_within_groups(op.shapes[RHS][depth], feature_groups, input_feature, {RHS: depth}, Kind.REDUCTION)
    groups = batch_groups * feature_groups
    features = op.result[numbers.output_feature_dimension] // groups
    if features > 1 or groups == 1:
        factors.add(features, output_feature)
    return factors.build()


def _add_spatial_factors(op: OpFacts, factors: RuleBuilder, index: int, dims: tuple[int, ...]) -> None:
    sizes = [op.shapes[slot][dim] for slot, dim in enumerate(dims)]
    if sizes[RHS] == 1 and not _is_windowed(op.signature, index, "window_strides", "lhs_dilation", "rhs_dilation"):
        factors.add(sizes[LHS], {LHS: dims[LHS], RESULT: dims[RESULT]})
        factors.add(1, {RHS: dims[RHS]}, Kind.NEED_REPLICATION)
        return
    # The input's dimension is shared out between the windows and the positions within one, the larger first.
    budget = sizes[LHS]
    for slot in sorted((RESULT, RHS), key=lambda slot: -sizes[slot]):
        share = min(sizes[slot], budget)
        if share > 1:
            kind = Kind.PERMUTATION if slot == RESULT else Kind.REDUCTION
            factors.add(share, {LHS: dims[LHS], slot: dims[slot]}, kind)
            budget //= share
        else:
            kind = Kind.NEED_REPLICATION if sizes[slot] == 1 else Kind.PERMUTATION
            factors.add(sizes[slot], {slot: dims[slot]}, kind)
    if budget == sizes[LHS]:
        factors.add(budget, {LHS: dims[LHS]}, Kind.NEED_REPLICATION)
