"""The custom calls that XLA defines. One with an unexpected signature gets no rule."""

from shardfold.dialect.bindings import ir
from shardfold.dialect.factors import Kind, Rule
from shardfold.dialect.rules.elementwise import elementwise
from shardfold.dialect.rules.registry import OpFacts, rule

ROWS, COLUMNS = 0, 1


@rule(
    "@annotate_device_placement",
    "@InspectSharding",
    "@LayoutConstraint",
    "@mhlo.erf",
    "@MoveToDevice",
    "@MoveToHost",
    "@PinToDevice",
    "@PinToDeviceSram",
    "@xla.megascale.provide_metadata",
)
def elementwise_call(op: OpFacts) -> Rule | None:
    return elementwise(op)


def _factorization(op: OpFacts, arity: tuple[int, int], *places: dict[int, int]) -> Rule | None:
    """Batch factors, then one factor to be kept whole per place, whose dimensions count from the batch's end."""
    if not op.has_arity(*arity) or (batch_rank := len(op.shapes[0]) - 2) < 0:
        return None
    if any(batch_rank + dim >= len(op.shapes[slot]) for place in places for slot, dim in place.items()):
        return None
    factors = op.new_rule()
    factors.share_leading(op.shapes[0][:batch_rank])
    for place in places:
        dims = {slot: batch_rank + dim for slot, dim in place.items()}
        factors.add(op.shapes[min(dims)][dims[min(dims)]], dims, Kind.NEED_REPLICATION)
    return factors.build()


@rule("@Eigh")
def eigh(op: OpFacts) -> Rule | None:
    return _factorization(op, (1, 2), {0: ROWS, 1: ROWS}, {0: COLUMNS, 1: COLUMNS, 2: 0})


@rule("@Qr")
def qr(op: OpFacts) -> Rule | None:
    return _factorization(op, (1, 2), {0: ROWS, 1: ROWS}, {0: COLUMNS, 1: COLUMNS}, {2: 0})


@rule("@LuDecomposition")
def lu(op: OpFacts) -> Rule | None:
    return _factorization(op, (1, 3), {0: ROWS, 1: ROWS, 3: 0}, {0: COLUMNS, 1: COLUMNS}, {2: 0})


@rule("@ProductOfElementaryHouseholderReflectors")
def householder_product(op: OpFacts) -> Rule | None:
    return _factorization(op, (2, 1), {0: ROWS, 2: ROWS}, {0: COLUMNS, 2: COLUMNS}, {1: 0})


@rule("@mhlo.topk")
def top_k(op: OpFacts) -> Rule | None:
    if not op.has_arity(1, 2) or not (shape := op.shapes[0]):
        return None
    factors = op.new_rule()
    factors.share_leading(shape[:-1])
    factors.share(shape[-1], len(shape) - 1, Kind.NEED_REPLICATION, blocked=True)
    return factors.build()


@rule("@ApproxTopK")
def approximate_top_k(op: OpFacts) -> Rule | None:
    if not op.has_arity(4, 2) or len({len(op.shapes[slot]) for slot in (0, 1, 4, 5)}) != 1:
        return None
    resized = [dim for dim, size in enumerate(op.shapes[0]) if size != op.result[dim]]
    configured = [
        ir.IntegerAttr(config["reduction_dim"]).value
        for config in map(op.signature.attributes.get, ("mhlo.backend_config", "backend_config"))
        if isinstance(config, ir.DictAttr) and "reduction_dim" in config
    ]
    reduced = {*resized, *(dim for dim in configured[:1] if dim >= 0)}
    if len(reduced) != 1:
        return None
    factors = op.new_rule()
    for dim, size in enumerate(op.shapes[0]):
        if dim in reduced:
            factors.add(size, {0: dim, 1: dim})
            factors.add(op.result[dim], dict.fromkeys(op.result_slots, dim), Kind.NEED_REPLICATION, blocked=True)
        else:
            factors.share(size, dim)
    return factors.build()
