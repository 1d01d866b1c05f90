"""Products and convolutions."""

from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind
from shardfold.passes.partitioning.local.builder import array
from shardfold.passes.partitioning.local.combiners import ADD
from shardfold.passes.partitioning.local.fragments import Local
from shardfold.passes.partitioning.sites import CONVOLUTION
from shardfold.passes.partitioning.strategies.table import Draft, family
from shardfold.passes.partitioning.strategies.windows import Window, padding_attribute, rows_under

LHS, RHS, RESULT = 0, 1, 2


def _zeroed_operands(draft: Draft) -> list[Local]:
    """Padding may hold a NaN, so zeroing it in one operand would not do."""
    if draft.partial:
        draft.combine_by(ADD)
    return [draft.masked(side, lambda: draft.number(0, x.element)) for side, x in enumerate(draft.inputs)]  # noqa: B023


@family(*ops.DOTS)
def dot(draft: Draft) -> Sequence[Local]:
    return draft.own_op(_zeroed_operands(draft))


@family(CONVOLUTION)
def convolution(draft: Draft) -> Sequence[Local]:
    signature, layouts, rule = draft.signature, draft.layouts, draft.site.rule
    numbers = stablehlo.ConvDimensionNumbers(signature.attributes["dimension_numbers"])
    draft.require(not draft.split_factors(Kind.NEED_REPLICATION))
    attributes = {}
    grouped = {
        "batch_group_count": numbers.input_batch_dimension,
        "feature_group_count": numbers.input_feature_dimension,
    }
    for key, dim in grouped.items():
        if (count := signature.get(key)) > 1:
            members = rule.mappings[LHS][dim]
            draft.require_even({*members, *rule.mappings[RESULT][numbers.output_feature_dimension]})
            attributes[key] = f"{count // total_size(draft.assignment[members[0]])} : i64"
    spatial = list(
        zip(numbers.input_spatial_dimensions, numbers.kernel_spatial_dimensions, numbers.output_spatial_dimensions)
    )
    for dim, kernel_dim, result_dim in spatial:
        # Either the windows are shared out, or the positions within each, as in the gradient of a kernel.
        by_kernel, by_result = layouts[RHS][kernel_dim], layouts[RESULT][result_dim]
        draft.require(layouts[LHS][dim] == by_kernel + by_result and not (by_kernel and by_result))
        draft.require(draft.shapes[RHS][kernel_dim] % total_size(by_kernel) == 0)
        draft.require(not (by_kernel and any(signature.attributes.get("window_reversal", ()))))
    lhs, rhs = _zeroed_operands(draft)
    given = signature.ints("padding") or [0] * 2 * len(spatial)
    padding = list(zip(given[::2], given[1::2]))
    keys = ("window_strides", "rhs_dilation", "lhs_dilation")
    strides, spacings, dilations = (signature.ints(key) or [1] * len(spatial) for key in keys)
    for index, (dim, kernel_dim, result_dim) in enumerate(spatial):
        windows = draft.shapes[RESULT][result_dim], strides[index]
        taps = draft.shapes[RHS][kernel_dim], spacings[index]
        (count, step), (length, gap) = (taps, windows) if layouts[RHS][kernel_dim] else (windows, taps)
        if layouts[LHS][dim]:
            window = Window(count, step, (length - 1) * gap + 1, padding[index][0], dilations[index])
            lhs, padding[index], dilations[index] = rows_under(draft, lhs, dim, window, draft.number(0, lhs.element))
            draft.flops *= window.dilation / dilations[index]  # zeros that we write out are multiplied too
            attributes |= {"padding": padding_attribute(padding), "lhs_dilation": array(dilations)}
    return draft.own_op([lhs, rhs], (), **attributes)
