"""Shards a graph as XLA would, were it handed the module as it is.

The order is that of `inlined_order`. Here the calls are really inlined, so that each op can be priced where it runs.
"""

from shardfold.dialect import ops
from shardfold.dialect.bindings import stablehlo
from shardfold.passes.graph.editing import Edits, copy_op, replace_uses
from shardfold.passes.graph.functions import check_expanded_size, drop_unused_functions
from shardfold.passes.graph.no_ops import unchanged_source
from shardfold.passes.graph.nodes import Block, Call, Graph, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.exporting.pipeline import export_graph
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.inlined_order import propagate_as_inlined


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


def propagate_as_xla(graph: Graph, rules: RuleBook, back_end: str = "cpu") -> None:
    """Takes a graph from `import_inlined` to its exported form."""
    for product in graph.landmarks(*ops.DOTS) if back_end != "cpu" else ():
        _close_scaled_operand(product)
    propagate_as_inlined(graph, rules)
    export_graph(graph, rules, like_shardy=False, merge_copies=False)


def _close_scaled_operand(product: Op) -> None:
    """A product that contracts nothing only scales a tensor, as in an einsum with a norm's weights.

    GPU and TPU pipelines make a multiplication of it, and drop the transpose after it, before they propagate. A closed
    sharding of the result then keeps the weights' axes from spreading to that tensor.
    """
    (result,) = product.results
    if len(result.uses) != 1 or result.sharding or product.name != "stablehlo.dot_general":
        return
    user = result.uses[0][0]
    numbers = stablehlo.DotDimensionNumbers(product.signature.attributes["dot_dimension_numbers"])
    sharding = user.results[0].sharding if user.name == ops.TRANSPOSE else None
    if numbers.lhs_contracting_dimensions or not sharding or sharding != sharding.closed():
        return
    for operand, batch in zip(product.operands, (numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions)):
        dims = [*batch, *(dim for dim in range(operand.type.rank) if dim not in batch)]  # in the result's order
        if len(dims) == result.type.rank and [dims[at] for at in user.signature.ints("permutation")] == sorted(dims):
            result.sharding = sharding.replace(dims=[sharding.dims[dim] for dim in dims])
            if operand.op and len(operand.uses) == len(operand.op.results) == 1 and not operand.sharding:
                operand.sharding = sharding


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
