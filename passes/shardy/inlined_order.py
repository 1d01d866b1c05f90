"""Propagates in the order in which XLA would, but leaves the module's functions as they are.

A conflict goes to whichever sharding arrives first, and XLA runs Shardy on the program as it comes back from HLO:
calls inlined, ops depth first, and some spelled differently. In any other order, annotations that were tuned against
XLA can give a much slower program.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import Warn, ignore_warning
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.editing import prune_uses
from shardfold.passes.graph.nodes import Block, Call, Function, Graph, Op, Use, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.propagation.engine import propagate_graph
from shardfold.passes.shardy.propagation.observer import Observer


def propagate_as_inlined(
    graph: Graph, rules: RuleBook, warn: Warn = ignore_warning, observers: Sequence[Observer] = ()
) -> list[Op]:
    """`propagate_graph`, for an imported graph, in which each call has a callee of its own."""
    with _spelled_as_in_hlo(graph):
        return propagate_graph(graph, rules, warn, observers=observers, order=_hlo_order)


def _hlo_order(graph: Graph) -> list[Op]:
    """HLO lists ops depth first from the results. Each value's uses are put in that order too."""
    calls: dict[Function, Call] = {}
    for function in graph.functions:
        for call in function.calls():
            calls[call.callee] = call
    walked: list[Op] = []
    for function in graph.functions:
        if function.has_body and function not in calls:
            _walk(function.body, calls, walked)
    blocks = [function.body for function in graph.functions]
    for op in walked:
        op.is_stacked = False
        for result in op.results:
            _order_uses(result.uses)
        if op.regions:
            blocks += op.regions
    for block in blocks:
        for argument in block.arguments:
            _order_uses(argument.uses)
    return walked


def _order_uses(uses: list[Use]) -> None:
    for index in range(1, len(uses)):
        if _place_of_use(uses[index - 1]) > _place_of_use(uses[index]):
            uses.sort(key=_place_of_use)
            return


def _place_of_use(use: Use) -> int:
    return use[0].position * 0x100000000 + use[1]


def _walk(block: Block, calls: dict[Function, Call], walked: list[Op]) -> None:
    """Lists and numbers the ops of a block and of its callees, each after its inputs and before those of its regions.

    It marks them with `is_stacked`, which is faster than a set.
    """
    stack = _roots_of(block)[::-1]
    ready = [False] * len(stack)  # whether each op's inputs have been listed
    while stack:
        op = stack.pop()
        if ready.pop():
            op.position = len(walked)
            walked.append(op)
            for region in op.regions:
                if region.ops:
                    _walk(region, calls, walked)
        elif not op.is_stacked:
            op.is_stacked = True
            stack.append(op)
            ready.append(True)
            inputs = _inputs_with_captures(op) if op.regions else op.operands
            for value in reversed(inputs):
                source = value.op
                if source is None or isinstance(source, Call):
                    source = _source_across_calls(value, calls)
                if source is not None and not source.is_stacked:
                    stack.append(source)
                    ready.append(False)


def _roots_of(block: Block) -> list[Op]:
    """The unused ops, then the block's last, and then the calls and returns that inlining would remove."""
    unused: list[Op] = []
    seams: list[Op] = []
    pending = block.ops[-2::-1]
    while pending:
        op = pending.pop()
        if isinstance(op, Call) and op.callee.has_body:
            seams += [op, op.callee.body.ops[-1]]
            pending += op.callee.body.ops[-2::-1]
        elif not (op.results and op.results[0].uses):
            unused.append(op)
    return [*unused, block.ops[-1], *seams]


def _inputs_with_captures(op: Op) -> list[Value]:
    inputs = op.operands[:]
    for region in op.regions:
        for inner in region.walk():
            inputs += [value for value in inner.operands if value.block is op.block]
    return inputs


def _source_across_calls(value: Value, calls: dict[Function, Call]) -> Op | None:
    """The op that would define the value, were the calls inlined."""
    while True:
        op = value.op
        if op is None:
            owner = value.block.owner
            if not (isinstance(owner, Function) and owner in calls):
                return None
            value = calls[owner].operands[value.index]
        elif isinstance(op, Call) and op.callee.has_body:
            value = op.callee.body.returned[value.index]
        else:
            return op


@contextmanager
def _spelled_as_in_hlo(graph: Graph) -> Iterator[None]:
    reshapes: dict[Signature, Signature] = {}
    respelled: list[tuple[Op, Signature]] = []
    reused: set[Value] = set()
    affected = ops.CHLO_ELEMENTWISE | {ops.BROADCAST}
    for op in [op for op in graph.walk() if op.signature.name in affected]:
        signature, source = op.signature, op.operands[0]
        if signature.name != ops.BROADCAST:
            # Its decomposition uses the operand more than once, and so sits out the first stage.
            source.uses.append((op, 0))
            reused.add(source)
        elif source.type.rank and source.type.element_count == signature.result_types[0].element_count:
            # A broadcast that only adds dimensions of size 1 is a reshape, which propagates earlier.
            if signature not in reshapes:
                dims = signature.ints("broadcast_dimensions")
                is_plain = dims == sorted(dims) and not signature.given_rule
                reshapes[signature] = Signature(ops.RESHAPE, signature.result_types) if is_plain else signature
            respelled.append((op, signature))
            op.signature = reshapes[signature]
    yield
    for op, signature in respelled:
        op.signature = signature
    for value in reused:
        value.uses = list(dict.fromkeys(value.uses))
        prune_uses(value)
