"""Propagates in the order in which XLA would, but leaves the module's functions as they are.

A conflict goes to whichever sharding arrives first, and XLA runs Shardy on the program as it comes back from HLO:
calls inlined, and some ops spelled differently. In any other order, annotations that were tuned against XLA can give
a much slower program.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import Warn, ignore_warning
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.editing import prune_uses
from shardfold.passes.graph.nodes import Call, Function, Graph, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.propagation.engine import propagate_graph
from shardfold.passes.shardy.propagation.observer import Observer


def propagate_as_inlined(
    graph: Graph, rules: RuleBook, warn: Warn = ignore_warning, observers: Sequence[Observer] = ()
) -> list[Op]:
    """`propagate_graph`, for an imported graph, in which each call has a callee of its own."""
    with spelled_as_in_hlo(graph):
        return propagate_graph(graph, rules, warn, observers=observers, order=_inlined_order)


def _inlined_order(graph: Graph) -> list[Op]:
    """Each callee's ops come right after its call."""
    walked: list[Op] = []
    seen: set[Function] = set()
    for root in graph.functions:  # callers come first
        pending = [] if root in seen else root.body.walk()[::-1]
        seen.add(root)
        while pending:
            walked.append(op := pending.pop())
            if isinstance(op, Call) and op.callee not in seen:
                seen.add(op.callee)
                pending += op.callee.body.walk()[::-1]
    return walked


@contextmanager
def spelled_as_in_hlo(graph: Graph) -> Iterator[None]:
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
