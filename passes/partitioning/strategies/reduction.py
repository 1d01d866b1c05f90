"""Reductions, top-k and batch normalisation."""

import math
from collections.abc import Sequence

from shardfold.dialect.axes import total_size
from shardfold.passes.partitioning.context import GATHER, REDUCE
from shardfold.passes.partitioning.local.builder import array
from shardfold.passes.partitioning.local.combiners import ADD
from shardfold.passes.partitioning.local.fragments import Local
from shardfold.passes.partitioning.strategies.table import Draft, family

TOP_K = frozenset({"chlo.top_k", "mhlo.topk", "@mhlo.topk", "@TopK"})


@family(REDUCE)
def reduce(draft: Draft) -> Sequence[Local]:
    context, count, axes = draft.site.context, len(draft.result_slots), draft.partial_axes
    inits = draft.inputs[count:]
    if not axes and (context.starts_at_identity or not context.combiner):
        return draft.own_op(draft.inputs)
    if context.is_picking:
        # No collective combines several results at once, so each device gets all candidates, and picks again.
        picked = draft.own_op([*(draft.masked(slot, lambda: inits[slot]) for slot in range(count)), *inits])  # noqa: B023
        candidates = [draft.all_gather(draft.reshape(x, (1, *x.shape)), 0, axes) for x in picked]
        draft.partial = ()
        return draft.own_op([*candidates, *inits], dimensions=array([0]))
    draft.combine_by(context.combiner)
    inputs = [draft.masked(slot, lambda: draft.identity(draft.combiner, x.element)) for slot, x in enumerate(inits)]  # noqa: B023
    if context.starts_at_identity:
        return draft.own_op([*inputs, *inits])
    # XLA takes any initial value for the identity, and may drop or repeat it on the small shapes that splitting makes.
    identities = [draft.identity(draft.combiner, init.element) for init in inits]
    firsts = [draft.on_first(init, axes, identity) for init, identity in zip(inits, identities)]
    results = draft.own_op([*inputs, *identities])
    return [draft.binary(draft.combiner, x, draft.convert(first, x.element)) for x, first in zip(results, firsts)]


@family(*TOP_K)
def top_k(draft: Draft) -> Sequence[Local]:
    """Takes each shard's best, and then the best of those. Ties go to the lower index in both rounds."""
    (x,), axes, last = draft.inputs, draft.layouts[0][-1], len(draft.shapes[0]) - 1
    if not axes:
        return draft.own_op([x])
    draft.require(draft.shapes[0][-1] % total_size(axes) == 0 and draft.shapes[-1][-1] <= x.shape[-1])
    for slot in draft.result_slots:
        draft.layouts[slot] = (*draft.layouts[slot][:-1], ())
    values, indices = draft.own_op([x])
    start = draft.convert(draft.scalar(draft.offset(axes, x.shape[-1])), indices.element)
    indices = draft.all_gather(draft.binary("add", indices, start), last, axes)
    values, chosen = draft.own_op([draft.all_gather(values, last, axes)])
    batch = f"operand_batching_dims = {[*range(last)]}, start_indices_batching_dims = {[*range(last)]}, " * (last > 0)
    numbers = f"collapsed_slice_dims = [{last}], {batch}start_index_map = [{last}], index_vector_dim = {last + 1}"
    attributes = {"dimension_numbers": f"#stablehlo.gather<{numbers}>", "slice_sizes": array([1] * (last + 1))}
    return [values, draft.op(GATHER, [indices, chosen], chosen.shape, indices.element, **attributes)]


class _Normalizer:
    """The arithmetic of a batch normalisation whose batch is split."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.feature = draft, draft.signature.get("feature_index")
        self.axes, self.shape = draft.partial_axes, draft.inputs[0].shape
        self.count = math.prod(draft.shapes[0]) // draft.shapes[0][self.feature]
        draft.combine_by(ADD)
        draft.partial = ()

    def total(self, x: Local) -> Local:
        draft, others = self.draft, [dim for dim in range(len(self.shape)) if dim != self.feature]
        for dim in others:
            x = draft.mask_padding(x, dim, draft.layouts[0][dim], draft.shapes[0][dim], draft.number(0, x.element))
        return draft.all_reduce(draft.reduce(x, others, ADD), self.axes, ADD)

    def mean(self, total: Local) -> Local:
        return self.draft.binary("divide", total, self.count)

    def inverse_deviation(self, variance: Local) -> Local:
        epsilon = self.draft.constant(f"{self.draft.signature.get('epsilon'):e}", variance.element)
        shifted = self.draft.binary("add", variance, epsilon)
        return self.draft.op("stablehlo.rsqrt", [shifted], shifted.shape, shifted.element)

    def by_feature(self, name: str, x: Local, vector: Local) -> Local:
        return self.draft.binary(name, x, self.draft.spread(vector, self.shape, [self.feature]))


@family("stablehlo.batch_norm_training")
def batch_norm(draft: Draft) -> Sequence[Local]:
    if not draft.partial:
        return draft.own_op(draft.inputs)
    (x, scale, offset), norm = draft.inputs, _Normalizer(draft)
    centered = norm.by_feature("subtract", x, mean := norm.mean(norm.total(x)))
    variance = norm.mean(norm.total(draft.binary("multiply", centered, centered)))
    scaled = norm.by_feature("multiply", centered, draft.binary("multiply", norm.inverse_deviation(variance), scale))
    return [norm.by_feature("add", scaled, offset), mean, variance]


@family("stablehlo.batch_norm_grad")
def batch_norm_gradient(draft: Draft) -> Sequence[Local]:
    if not draft.partial:
        return draft.own_op(draft.inputs)
    (x, scale, mean, variance, gradient), norm = draft.inputs, _Normalizer(draft)
    inverse = norm.inverse_deviation(variance)
    normal = norm.by_feature("multiply", norm.by_feature("subtract", x, mean), inverse)
    of_scale, of_offset = norm.total(draft.binary("multiply", gradient, normal)), norm.total(gradient)
    rest = norm.by_feature("subtract", gradient, norm.mean(of_offset))
    rest = draft.binary("subtract", rest, norm.by_feature("multiply", normal, norm.mean(of_scale)))
    return [norm.by_feature("multiply", rest, draft.binary("multiply", inverse, scale)), of_scale, of_offset]
