"""Data-flow edges: how values cross loops, branches, computations and calls.

An edge op takes its *owner* (a result or block argument) as its operand, and stands for it from
then on. It holds the one sharding of its targets, and is tied to its *sources* by the identity rule.
"""

from collections import defaultdict

from shardfold.dialect import ops
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import REWIRED, Call, Function, Graph, Op, Use, Value, fill_gaps


def edge_of(owner: Value) -> Op | None:
    if len(owner.uses) == 1 and (user := owner.uses[0][0]).signature.name in ops.EDGES:
        return user
    return None


def home_of(value: Value) -> Value | None:
    """The value that holds this one's sharding. The arguments of a `reduce` body and the like have none."""
    owner = value.block.owner if value.op is None else None
    if not isinstance(owner, Op) or owner.name in ops.COMPUTATIONS:
        return value
    if owner.name != ops.WHILE:
        return None
    result = owner.results[value.index]
    edge = edge_of(result)
    return edge.results[0] if edge else result


def callers_by_function(graph: Graph) -> dict[Function, list[Call]]:
    """In the order of MLIR's symbol table: a block's own calls, then its regions from the last."""
    callers: dict[Function, list[Call]] = defaultdict(list)
    for function in graph.functions:
        blocks = [function.body]
        while blocks:
            for op in blocks.pop().own_landmarks():
                blocks += op.regions
                if isinstance(op, Call) and op.callee.has_body:
                    callers[op.callee].append(op)
    return callers


def source_uses(owner: Value, callers: dict[Function, list[Call]]) -> list[Use]:
    """The operand positions from which data flows into an edge's owner, in slot order."""
    op, index = owner.op, owner.index
    users: list[Op]
    if op is None:
        parent = owner.block.owner
        users = [parent] if isinstance(parent, Op) else list(callers.get(parent, ()))
    elif isinstance(op, Call):
        users = op.callee.body.ops[-1:]
    elif op.name == ops.WHILE:
        users = [op, op.regions[1].ops[-1]]
    else:
        users = [region.ops[-1] for region in op.regions] or [op]
    return [(user, index) for user in users]


def add_edges(graph: Graph) -> None:
    entries = set(graph.entry_functions())
    with Edits() as edits:
        for function in graph.functions:
            # Shardy copies functions after adding their data-flow edges, and copying restores text order.
            step = 1 if function.is_copy else -1
            for op in function.body.walk_landmarks():
                if op.name in ops.EDGE_OWNERS:
                    arguments = op.regions[0].arguments if op.name in ops.COMPUTATIONS else []
                    _add(edits, ops.DATA_FLOW_EDGE, [*arguments, *op.results], step)
                elif isinstance(op, Call) and op.callee.has_body:
                    _add(edits, ops.FUNC_EDGE, list(op.results), -1)
            if function.has_body and function not in entries:
                _add(edits, ops.FUNC_EDGE, list(function.body.arguments), -1)


def _add(edits: Edits, name: str, owners: list[Value], use_order: int) -> None:
    for owner in reversed(owners):
        if owner.type.is_tensor and not edge_of(owner):
            uses, owner.uses = owner.uses[::use_order], []
            edge = edits.unary(name, owner, owner.sharding)
            edits.insert_after(owner, edge)
            _hand_over(uses, edge.results[0])


def sink_edges(graph: Graph, name: str) -> None:
    """Removes the edges of that name, leaving their shardings on their owners."""
    owning_ops: dict[Op, None] = {}
    with Edits() as edits:
        for edge in graph.landmarks(name):
            (owner,), (home,) = edge.operands, edge.results
            owner.sharding = home.sharding or owner.sharding
            _hand_over(home.uses, owner, from_source=edge.handle.name in ops.EDGES)
            edits.erase(edge)
            if isinstance(op := owner.op or owner.block.owner, Op):
                owning_ops[op] = None
    for op in owning_ops:
        fill_gaps(op.results)
        if op.name == ops.NAMED_COMPUTATION:
            fill_gaps(op.regions[0].arguments)
        elif op.name == ops.WHILE:
            for region in op.regions:
                for argument, result in zip(region.arguments, op.results):
                    argument.sharding = result.sharding


def _hand_over(uses: list[Use], value: Value, *, from_source: bool = False) -> None:
    """Edges that we add never reach the IR, so their users need no rewiring there."""
    value.uses += uses
    for user, index in uses:
        user.operands[index] = value
        if from_source:
            user.state = user.state or REWIRED
