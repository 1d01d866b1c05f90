"""StableHLO's collectives that resize a dimension. They appear inside manual computations."""

from shardfold.dialect.factors import Kind, Rule
from shardfold.dialect.rules.registry import OpFacts, rule

_RESIZED_DIMS = ("all_gather_dim", "scatter_dimension", "split_dimension", "concat_dimension")


@rule("stablehlo.all_gather", "stablehlo.reduce_scatter", "stablehlo.all_to_all")
def resizing_collective(op: OpFacts) -> Rule:
    factors = op.new_rule()
    resized = dict.fromkeys(op.signature.get(key) for key in _RESIZED_DIMS if key in op.signature.attributes)
    for dim, size in enumerate(op.shapes[0]):
        if dim not in resized:
            factors.share(size, dim)
    for dim in resized:
        for slots in (op.operand_slots, op.result_slots):
            having = [slot for slot in slots if dim < len(op.shapes[slot])]
            factors.add(op.shapes[slots[0]][dim], dict.fromkeys(having, dim), Kind.NEED_REPLICATION)
    return factors.build()
