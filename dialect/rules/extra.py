"""Rules for the ops at which Shardy's propagation stops, although some of their dimensions are parallel."""

import functools

from shardfold.dialect import ops
from shardfold.dialect.bindings import chlo, ir
from shardfold.dialect.factors import Kind, Rule
from shardfold.dialect.rules import contraction, custom_calls
from shardfold.dialect.rules.elementwise import elementwise
from shardfold.dialect.rules.registry import EXTRA_RULES, OpFacts, rule

extra_rule = functools.partial(rule, table=EXTRA_RULES)

extra_rule(*ops.CHLO_ELEMENTWISE, *ops.QUANTIZATIONS, "chlo.constant_like")(elementwise)
extra_rule("chlo.top_k", "mhlo.topk", "@TopK")(custom_calls.top_k)
extra_rule("@PartialReduce")(custom_calls.approximate_top_k)
extra_rule("@QrDecompositionBlock")(custom_calls.qr)
extra_rule("stablehlo.batch_norm_training", "stablehlo.batch_norm_grad")(contraction.batch_norm)


@extra_rule(
    *[f"@mhlo.{name}" for name in ("tan", "acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh")],
    *[f"@{platform}_threefry2x32{suffix}" for platform in ("cu", "hip") for suffix in ("", "_ffi")],
    "@annotate_device_placement",  # XLA makes it @MoveToHost or @MoveToDevice before it propagates
    *("@X64Combine", "@X64SplitHigh", "@X64SplitLow", "mhlo.erf", "mhlo.copy"),
)
def same_shape_call(op: OpFacts) -> Rule | None:
    return elementwise(op) if len(set(op.shapes)) == 1 else None


_BROADCASTING = """add and atan2 compare complex divide maximum minimum multiply next_after or polygamma power
    remainder select shift_left shift_right_arithmetic shift_right_logical subtract xor zeta"""


@extra_rule(*[f"chlo.broadcast_{name}" for name in _BROADCASTING.split()], "stablehlo.broadcast")
def broadcasting(op: OpFacts) -> Rule | None:
    """As in NumPy, operands line up at their last dimensions, unless an attribute says otherwise."""
    factors, rank = op.new_rule(), len(op.result)
    given = op.signature.ints("broadcast_dimensions")
    places: list[dict[int, int]] = [{} for _ in op.result]
    for slot, shape in enumerate(op.shapes):
        targets = given if len(given) == len(shape) < rank else range(rank - len(shape), rank)
        for dim, target in enumerate(targets):
            if not 0 <= target < rank:
                return None
            if shape[dim] == op.result[target]:
                places[target][slot] = dim
    for size, place in zip(op.result, places):
        factors.add(size, place)
    return factors.build()


@extra_rule("chlo.ragged_dot")
def ragged_dot(op: OpFacts) -> Rule:
    """Group sizes are offsets into the whole ragged dimension, so that and the groups cannot be split."""
    lhs, rhs, sizes, result = range(4)
    numbers = chlo.RaggedDotDimensionNumbers(op.signature.attributes["ragged_dot_dimension_numbers"])
    (ragged,) = numbers.lhs_ragged_dimensions
    batch = dict(zip(numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions))
    contracting = dict(zip(numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions))
    free = [dim for dim in range(len(op.shapes[lhs])) if dim not in batch and dim not in contracting]
    paired = {*batch.values(), *contracting.values(), *numbers.rhs_group_dimensions}

    groups = {sizes: len(op.shapes[sizes]) - 1} | dict(zip([rhs], numbers.rhs_group_dimensions))
    on_lhs = {dim: {lhs: dim} for dim in free} | {dim: {lhs: dim, rhs: to} for dim, to in (batch | contracting).items()}
    in_result = [on_lhs[dim] for dim in (*batch, *free)]
    in_result += [{rhs: dim} for dim in range(len(op.shapes[rhs])) if dim not in paired]
    for dim, place in enumerate([groups, *in_result] if ragged in contracting else in_result):
        place[result] = dim
    # The sizes may differ along the batch, and along the dimensions of the ragged one's kind that precede it.
    leading = [*batch, *(contracting if ragged in contracting else free)]
    for dim, source in enumerate(leading[: groups[sizes]]):
        on_lhs[source][sizes] = dim

    factors = op.new_rule()
    factors.add(op.shapes[sizes][-1], groups, Kind.NEED_REPLICATION)
    for dim, place in on_lhs.items():
        kind = Kind.REDUCTION if dim in contracting else Kind.PASS_THROUGH
        factors.add(op.shapes[lhs][dim], place, Kind.NEED_REPLICATION if dim == ragged else kind)
    for place in in_result[len(batch) + len(free) :]:
        factors.add(op.shapes[rhs][place[rhs]], place)
    return factors.build()


_LAPACK = """gees geev gehrd geqp3 geqrf gesdd gesvd getrf gtsv heevd hetrd orgqr ormqr potrf syevd sytrd trsm
    ungqr unmqr"""
_GPU_SOLVERS = "csrlsvqr geev geqrf gesdd gesvd gesvdj gesvdp getrf orgqr ormqr potrf syevd syrk sytrd"
_GPU_KERNELS = "_lu_pivots_to_permutation _cholesky_update_ffi hybrid_eig_real hybrid_eig_comp hybrid_geqp3"


@extra_rule(
    *[f"@lapack_{element}{routine}_ffi" for element in "sdcz" for routine in _LAPACK.split()],
    *[f"@{platform}solver_{routine}_ffi" for platform in ("cu", "hip") for routine in _GPU_SOLVERS.split()],
    *[f"@{platform}{kernel}" for platform in ("cu", "hip") for kernel in _GPU_KERNELS.split()],
    *("@cusparse_gtsv2_ffi", "@hipsparse_gtsv2_ffi"),
)
def batched_linear_algebra(op: OpFacts) -> Rule | None:
    """One problem per index of the leading dimensions. All the others are needed whole."""
    if not op.operand_count:
        return None
    batch = op.shapes[0][: _batch_rank(op)]
    if any(shape and shape[: len(batch)] != batch for shape in op.shapes):
        return None
    factors = op.new_rule()
    factors.share_leading(batch)
    for slot, shape in enumerate(op.shapes):
        for dim in range(len(batch), len(shape)):
            factors.add(shape[dim], {slot: dim}, Kind.NEED_REPLICATION)
    return factors.build()


def _batch_rank(op: OpFacts) -> int:
    hints = op.signature.attributes.get("mhlo.frontend_attributes")
    if isinstance(hints, ir.DictAttr) and "num_batch_dims" in hints:
        stated = hints["num_batch_dims"]
        if isinstance(stated, ir.StringAttr) and stated.value.isdecimal():
            return int(stated.value)
    problem_rank = 1 if op.signature.label.endswith("_lu_pivots_to_permutation") else 2
    return max(0, max(len(op.shapes[slot]) for slot in op.operand_slots) - problem_rank)
