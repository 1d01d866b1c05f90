"""Removes what only served propagation."""

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, SHARDING_RULE
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.editing import Edits, is_dead, replace_uses, with_nested
from shardfold.passes.graph.nodes import ERASED, NEW, Block, Graph, Op


def merge_constants(graph: Graph) -> None:
    """Within a block, equal constants become one `sdy.constant`, and equal broadcasts of a scalar one broadcast."""
    canonical: dict[Signature, Signature] = {}
    by_contents: dict[tuple[object, ...], Signature] = {}

    def canonicalize(signature: Signature) -> Signature:
        name = ops.BROADCAST if signature.name == ops.BROADCAST else ops.SDY_CONSTANT
        attributes = {key: value for key, value in signature.attributes.items() if key != SHARDING}
        contents = (name, signature.result_types, *((key, hash(value)) for key, value in attributes.items()))
        if contents not in by_contents:
            by_contents[contents] = Signature(name, signature.result_types, attributes)
        return canonical.setdefault(signature, by_contents[contents])

    def merge_in(block: Block, edits: Edits) -> None:
        firsts: dict[tuple[object, ...], Op] = {}
        for op in block.ops:
            name = op.signature.name
            if name in ops.CONSTANTS or op.signature.is_scalar_broadcast:
                signature = canonical.get(op.signature) or canonicalize(op.signature)
                first = firsts.setdefault((signature, op.results[0].sharding, *op.operands), op)
                if first is not op:
                    replace_uses(op.results[0], first.results[0])
                    edits.erase(op)
                elif name == ops.CONSTANT:
                    op.signature, op.state = signature, NEW
            for region in op.regions:
                merge_in(region, edits)

    with Edits() as edits:
        for function in graph.functions:
            merge_in(function.body, edits)


def remove_markers(graph: Graph) -> None:
    """Groups and barriers go, and each constraint becomes a reshard."""
    with Edits() as edits:
        for op in graph.landmarks(ops.GROUP, ops.BARRIER, ops.CONSTRAINT):
            if op.name == ops.CONSTRAINT:
                op.signature, op.state = Signature(ops.RESHARD, op.signature.result_types), NEW
                continue
            if op.name == ops.BARRIER:
                replace_uses(op.results[0], op.operands[0])
            edits.erase(op)


def erase_dead_ops(graph: Graph) -> None:
    pending = [op for op in graph.walk() if not (op.results and op.results[0].uses)]
    with Edits() as edits:
        # Counting spares a value with many dead users a search of its list for each.
        lost_uses: dict[object, int] = {}
        while pending:
            op = pending.pop()
            if op.state == ERASED or not is_dead(op):
                continue
            doomed = with_nested(op)
            edits.erase(op)
            for operand in (operand for inner in doomed for operand in inner.operands):
                lost_uses[operand] = lost_uses.get(operand, 0) + 1
                if lost_uses[operand] == len(operand.uses) and operand.op:
                    operand.uses = []
                    pending.append(operand.op)


def drop_rules(graph: Graph) -> None:
    """Only rules marked `custom` outlive propagation."""
    for op in graph.walk() if SHARDING_RULE in graph.attribute_names else ():
        if op.signature.given_rule and not op.signature.given_rule.custom:
            graph.annotate(op, SHARDING_RULE, None)
