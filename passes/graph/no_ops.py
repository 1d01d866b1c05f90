"""Ops that change nothing, which XLA drops before it shards a program. `jnp.pad` makes several."""

from shardfold.dialect import ops
from shardfold.passes.graph.nodes import Op, Value

_RESHAPING = frozenset({ops.CONCATENATE, ops.BROADCAST, ops.RESHAPE, "stablehlo.reverse"})


def unchanged_source(op: Op) -> Value | None:
    """The value that the op's result equals: an operand, or that of a broadcast which the op undoes."""
    if op.signature.name not in _RESHAPING:
        return None
    kept = [value for value in op.operands if value.type.element_count]
    if len(kept) != 1 or not _keeps_order(op):
        return None
    source, maker = kept[0], kept[0].op
    if op.name == ops.RESHAPE and maker and maker.name == ops.BROADCAST and _keeps_order(maker):
        source = maker.operands[0]
    return source if source.type is op.results[0].type else None


def _keeps_order(op: Op) -> bool:
    placed, shape = op.signature.ints("broadcast_dimensions"), op.results[0].type.shape
    return placed == sorted(placed) and all(shape[dim] == 1 for dim in op.signature.ints("dimensions"))
