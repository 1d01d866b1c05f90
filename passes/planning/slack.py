"""Finds the collectives that cost less than their time, as compute can hide them or a loop can spare them."""

from shardfold.dialect import ops
from shardfold.passes.graph.nodes import Block, Op, Value
from shardfold.passes.graph.trips import trip_count
from shardfold.passes.partitioning.islands import may_be_loop_island
from shardfold.passes.partitioning.lowering.sums import (
    summed_terms,
)
from shardfold.passes.partitioning.sites import CONTRACTIONS


def on_critical_path(body: Block) -> set[Value]:
    """The values that come from a product and lead to one. The others, weights and gradients, can travel meanwhile."""
    sources: dict[Value, list[Value]] = {}
    after: list[Value] = []
    before: list[Value] = []
    for op in body.walk():
        if op.name in CONTRACTIONS:
            after += op.results
            before += op.operands
        sources.update(_sources(op))
    users: dict[Value, list[Value]] = {}
    for value, inputs in sources.items():
        for each in inputs:
            users.setdefault(each, []).append(value)
    return _reached(after, users) & _reached(before, sources)


def _sources(op: Op) -> dict[Value, list[Value]]:
    if op.name == ops.OPTIMIZATION_BARRIER:
        return {result: [operand] for result, operand in zip(op.results, op.operands)}
    if op.name == ops.WHILE:
        body = op.regions[1]
        carried = zip(op.results, body.arguments, op.operands, body.returned)
        return {value: [first, last] for *holders, first, last in carried for value in holders}
    inner = [value for region in op.regions for value in region.returned] if op.name in ops.EDGE_OWNERS else []
    found = dict.fromkeys(op.results, op.operands + inner)
    return found | {value: op.operands for region in op.regions for value in region.arguments} if inner else found


def _reached(starts: list[Value], edges: dict[Value, list[Value]]) -> set[Value]:
    found, pending = set(starts), list(starts)
    while pending:
        new = [value for value in edges.get(pending.pop(), ()) if value not in found]
        found.update(new)
        pending += new
    return found


def carried_terms(body: Block, assumed_trips: int) -> dict[Value, int]:
    """The values that a loop only adds up, and its trips. If they are partial, one sum after the loop will do."""
    found: dict[Value, int] = {}
    for loop in (op for op in body.walk_landmarks() if op.name == ops.WHILE):
        trips = trip_count(loop) or assumed_trips
        if (
            trips > 1
            and (terms := [value for value in summed_terms(loop) if value.type.rank])
            and may_be_loop_island(loop)
        ):
            found.update(dict.fromkeys(terms, trips))
    return found
