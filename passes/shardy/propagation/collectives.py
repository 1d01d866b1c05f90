"""Keeps `sdy` collectives valid. Each spells out how its result's axes differ from its operand's."""

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import ERASED, Graph, Op

Ends = tuple[Sharding, Sharding]
"""The shardings of a collective's operand and result, closed."""


def collective_ends(graph: Graph) -> dict[Op, Ends]:
    return {op: _ends_of(op) for op in graph.landmarks(*ops.SDY_COLLECTIVES)}


def _ends_of(op: Op) -> Ends:
    (operand,), (result,) = op.operands, op.results
    assert result.sharding is not None
    source = operand.sharding or Sharding.empty(result.sharding.mesh, operand.type.rank)
    return source.closed(), result.sharding.closed()


def restore_collectives(declared: dict[Op, Ends]) -> None:
    """Puts reshards around those whose ends have grown apart. Shardy leaves them invalid."""
    with Edits() as edits:
        for op, (source, target) in declared.items():
            if op.state == ERASED:
                continue
            new_source, new_target = _ends_of(op)
            dims = zip(zip(source.layout, target.layout), zip(new_source.layout, new_target.layout))
            # A dimension that the collective leaves alone may grow, if it does so at both ends.
            if all(new == old or (old[0] == old[1] and new[0] == new[1]) for old, new in dims):
                continue
            if new_source.layout != source.layout:
                edits.reshard_operand(op, 0, source)
            if new_target.layout != target.layout:
                op.results[0].sharding = target
                edits.interpose(ops.RESHARD, op.results[0], new_target)
