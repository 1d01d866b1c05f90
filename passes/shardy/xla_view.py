"""Shards a graph as XLA would, were it handed the module as it is.

XLA runs Shardy too, but on the program as it comes back from HLO: calls inlined, ops in another
order, and some ops spelled differently. Conflicts go to whoever arrives first, so this changes results.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from shardfold.dialect import ops
from shardfold.passes.graph.editing import Edits, copy_op, replace_uses
from shardfold.passes.graph.functions import check_expanded_size, drop_unused_functions
from shardfold.passes.graph.no_ops import unchanged_source
from shardfold.passes.graph.nodes import Block, Call, Graph, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.exporting.pipeline import export_graph
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.inlined_order import spelled_as_in_hlo
from shardfold.passes.shardy.propagation.engine import propagate_graph


def import_inlined(graph: Graph) -> None:
    inline_calls(graph)
    import_graph(graph)


def inline_calls(graph: Graph) -> None:
    drop_unused_functions(graph)
    check_expanded_size(graph)
    with Edits() as edits:
        for function in graph.entry_functions():
            _inline_calls(function.body, edits)
    drop_unused_functions(graph)


def propagate_as_xla(graph: Graph, rules: RuleBook) -> None:
    """Takes a graph from `import_inlined` to its exported form."""
    with _ordered_as_in_hlo(graph), spelled_as_in_hlo(graph):
        propagate_graph(graph, rules)
    export_graph(graph, rules, like_shardy=False, merge_copies=False)


def _inline_calls(block: Block, edits: Edits) -> None:
    pending, block.ops, block.landmarks = block.ops[::-1], [], None
    while pending:
        op = pending.pop()
        # Such attributes ask for the call to be kept, to run it on the host or as a composite.
        if isinstance(op, Call) and op.callee.has_body and not _KEEPING.intersection(op.signature.attributes):
            pending += reversed(_expand(op, edits))
            continue
        if (same := unchanged_source(op)) and not _is_annotated(op, same):
            replace_uses(op.results[0], same)
            edits.erase(op)
            continue
        block.ops.append(op)
        for region in op.regions:
            _inline_calls(region, edits)


def _is_annotated(no_op: Op, source: Value) -> bool:
    return any(value.sharding for value in (*no_op.operands, *no_op.results) if value is not source)


_KEEPING = frozenset({"mhlo.frontend_attributes", "no_inline", "decomposition"})


def _expand(call: Call, edits: Edits) -> list[Op]:
    body, expanded = call.callee.body, []

    def annotated(value: Value, *holders: Value) -> Value:
        sharding = next((holder.sharding for holder in holders if holder.sharding), None)
        if sharding is None or not value.type.rank:
            return value
        expanded.append(edits.unary(ops.CONSTRAINT, value, sharding, call.block))
        return expanded[-1].results[0]

    copies: dict[Value, Value] = {arg: annotated(operand, arg) for arg, operand in zip(body.arguments, call.operands)}
    expanded += [copy_op(op, copies, call.block) for op in body.ops[:-1]]
    for result, returned, declared in zip(call.results, body.returned, call.callee.results):
        replace_uses(result, annotated(copies[returned], result, declared))
    call.block.arena.inlined_calls.update(dict.fromkeys(expanded, call))
    edits.erase(call)
    return expanded


@contextmanager
def _ordered_as_in_hlo(graph: Graph) -> Iterator[None]:
    """HLO lists ops depth first from the results. Text order comes back afterwards."""
    blocks = [function.body for function in graph.functions if function.has_body]
    blocks += [region for op in graph.landmarks(*ops.EDGE_OWNERS) for region in op.regions]
    texts = {block: block.ops for block in blocks}
    for block in blocks:
        block.ops, block.landmarks = _depth_first(block), None
    walked = graph.walk()
    for op in walked:
        for operand in op.operands:
            operand.uses = []
    for op in walked:
        for index, operand in enumerate(op.operands):
            operand.uses.append((op, index))
    yield
    for block, text in texts.items():
        places: dict[Op | None, int] = {op: place for place, op in enumerate(text)}
        for op in block.ops:  # a group may have gained constraints
            if op not in places:
                places[op] = places.get(op.operands[0].op, -1)
        block.ops, block.landmarks = sorted(block.ops, key=places.__getitem__), None


def _depth_first(block: Block) -> list[Op]:
    ordered: list[Op] = []
    seen: set[Op] = set()
    unused = [op for op in block.ops[:-1] if not (op.results and op.results[0].uses)]
    # Each entry is an op, and whether its inputs have been listed.
    stack = [(op, False) for op in [block.ops[-1], *reversed(unused)]]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            ordered.append(op)
        elif op not in seen:
            seen.add(op)
            stack.append((op, True))
            inputs = op.operands
            if op.regions:
                inputs = inputs + [v for region in op.regions for inner in region.walk() for v in inner.operands]
            for value in reversed(inputs):
                if (source := value.op) and source.block is block and source not in seen:
                    stack.append((source, False))
    return ordered
