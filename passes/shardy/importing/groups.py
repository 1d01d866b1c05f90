"""Merges sharding groups that share a value, and checks them."""

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import Graph, ManualComputation, Op, Value


def merge_groups(graph: Graph) -> None:
    """Afterwards each value is in one group at most, once, and the ids count from 0."""
    seen: set[Value] = set()
    with Edits() as edits:
        for number, memberships in enumerate(joined_groups(graph)):
            signature = Signature(
                ops.GROUP, (), {"group_id": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)}
            )
            for op in memberships:
                op.signature = signature
                if op.operands[0] in seen:
                    edits.erase(op)
                seen.add(op.operands[0])


def joined_groups(graph: Graph) -> list[list[Op]]:
    """The `sharding_group` ops of each group, in text order. Groups that share a value are one."""
    memberships = graph.landmarks(ops.GROUP)
    parents: dict[int, int] = {}

    def root_of(group: int) -> int:
        while (parent := parents.setdefault(group, group)) != group:
            parents[group] = parents[parent]
            group = parents[group]
        return group

    first_group: dict[Value, int] = {}
    for op in memberships:
        group = op.signature.get("group_id")
        parents[root_of(group)] = root_of(first_group.setdefault(op.operands[0], group))
    groups: dict[int, list[Op]] = {}
    for op in memberships:
        joined = groups.setdefault(root_of(op.signature.get("group_id")), [])
        joined.append(op)
        _check_alike(op, joined[0])
    return list(groups.values())


def _check_alike(op: Op, leader: Op) -> None:
    def manual_scope(member: Op) -> Op | None:
        return next((outer for outer in member.ancestors() if isinstance(outer, ManualComputation)), None)

    if manual_scope(op) is not manual_scope(leader):
        fault = "cannot cross ManualComputationOp boundaries"
    elif op.operands[0].type.shape != leader.operands[0].type.shape:
        fault = "must have the same shape"
    else:
        return
    raise ShardfoldError(f"ShardingGroupOps values {fault} for groupId: {op.signature.get('group_id')}", op.location)
