"""Ops whose tensors all line up, dimension by dimension."""

from shardfold.dialect import ops
from shardfold.dialect.factors import Rule
from shardfold.dialect.rules.registry import OpFacts, rule


@rule(
    *ops.STABLEHLO_ELEMENTWISE,
    ops.CONSTRAINT,
    "stablehlo.all_reduce",
    "stablehlo.collective_broadcast",
    "stablehlo.collective_permute",
    "stablehlo.cross-replica-sum",
)
def elementwise(op: OpFacts) -> Rule | None:
    results = op.signature.result_types
    if not results or not results[0].is_tensor:
        return None
    factors = op.new_rule()
    factors.share_leading(op.result)
    return factors.build()
