"""The `xla` form. XLA ignores shardings on ops and refuses reshards, but follows constraints.

Its own Shardy run copies a constraint onto the input only if no other constraint disagrees, and sends later uses of
a chain's input to the chain's end. Neither can go wrong here, as a value's only user is its pin.
"""

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.passes.forms.writing.xla_faults import avoid_xla_faults
from shardfold.passes.graph.edges import sink_edges, source_uses
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.no_ops import unchanged_source
from shardfold.passes.graph.nodes import NEW, Block, Function, Graph, Op, Value

_CARRIERS = ops.EDGE_OWNERS - ops.COMPUTATIONS


def to_xla_form(graph: Graph) -> None:
    """Also takes a graph that is partly annotated, or in this form already."""
    for name in (ops.FUNC_EDGE, ops.DATA_FLOW_EDGE):
        sink_edges(graph, name)
    avoid_xla_faults(graph)
    entries = set(graph.entry_functions())
    defined = [function for function in graph.functions if function.has_body]
    with Edits() as edits:
        for function in defined:
            _constrain_sources(function, edits, is_entry=function in entries)
    _free_no_ops(graph)
    _free_arguments_that_arrive_pinned(defined, entries)
    with Edits() as edits:
        for function in defined:
            if function not in entries:
                for argument in function.body.arguments:
                    _pin(argument, edits)
                for result in function.results:
                    result.sharding = None
            _pin_block(function.body, set(), edits)


def is_in_xla_form(graph: Graph) -> bool:
    """Whether XLA follows all the shardings that the graph has, as it does those of a front end."""
    return not any(
        op.name in (ops.RESHARD, *ops.EDGES)
        or (op.name not in ops.OWN_SHARDING_ATTRIBUTE and any(result.sharding for result in op.results))
        for op in graph.walk()
    )


def _constrain_sources(function: Function, edits: Edits, *, is_entry: bool) -> None:
    """A loop, branch or callee cannot state its shardings, so all that flows into it has to."""

    def constrain(user: Op, index: int, wanted: Sharding | None) -> None:
        source = user.operands[index]
        if wanted and source.sharding is not wanted and _is_worth_pinning(source, wanted):
            edits.reshard_operand(user, index, wanted, ops.CONSTRAINT)

    for op in function.body.walk_landmarks():
        if op.name == ops.WHILE:
            for region in op.regions:
                for argument, result in zip(region.arguments, op.results):
                    argument.sharding = result.sharding
        if op.name in _CARRIERS:
            for result in op.results:
                for user, index in source_uses(result, {}):
                    constrain(user, index, result.sharding)
    if not is_entry:
        for result in function.results:
            constrain(function.body.ops[-1], result.index, result.sharding)


def _free_no_ops(graph: Graph) -> None:
    """A pin would keep XLA from dropping them, and then from recognising the ops around them."""
    for op in graph.walk():
        if (source := unchanged_source(op)) and source.sharding is op.results[0].sharding:
            for value in (*op.operands, *op.results):
                if value is source or not value.op or value.op.name in ops.OWN_SHARDING_ATTRIBUTE:
                    continue
                if value.op is op or len(value.uses) == 1:
                    value.sharding = None


def _free_arguments_that_arrive_pinned(functions: list[Function], entries: set[Function]) -> None:
    """To XLA a second pin is another value, which does not share the reshards of the first."""
    calls = [call for function in functions for call in function.calls()]
    pairs = [pair for call in calls for pair in zip(call.operands, call.callee.body.arguments)]
    changed = {argument for operand, argument in pairs if operand.sharding is not argument.sharding}
    for _, argument in pairs:
        if argument not in changed and argument.block.owner not in entries:
            argument.sharding = None


def _pin_block(block: Block, constants: set[Value], edits: Edits) -> None:
    for op in block.ops:
        signature = op.signature
        if signature.name == ops.RESHARD:
            op.signature, op.state = Signature(ops.CONSTRAINT, signature.result_types), NEW
        elif signature.name in ops.OWN_SHARDING_ATTRIBUTE:
            pass
        elif signature.may_be_constant and _is_scattered_into(op.results[0]):
            _pin(op.results[0], edits)  # its sharding decides how the scatter is split, and GSPMD would choose another
        elif signature.may_be_constant and constants.issuperset(op.operands):
            # XLA gives each user of a constant expression its own copy, sharded as that user likes.
            constants.update(op.results)
            op.results[0].sharding = None
        elif signature.is_scalar_broadcast:
            op.results[0].sharding = None
        elif not _is_on_one_device(op):
            for result in op.results:
                _pin(result, edits)
        for region in op.regions:
            if signature.name == ops.WHILE:
                for argument in region.arguments:
                    _pin(argument, edits)
            _pin_block(region, constants, edits)


def _is_scattered_into(value: Value) -> bool:
    return any(user.name == ops.SCATTER and index < len(user.results) for user, index in value.uses)


def _pin(value: Value, edits: Edits) -> None:
    sharding, value.sharding = value.sharding, None
    if sharding and value.uses and _is_worth_pinning(value, sharding):
        user = value.uses[0][0]
        if len(value.uses) > 1 or user.name not in ops.MARKERS or user.results[0].sharding is not sharding:
            edits.interpose(ops.CONSTRAINT, value, sharding)


def _is_worth_pinning(value: Value, sharding: Sharding) -> bool:
    return bool(value.type.rank or sharding.unreduced) and not (
        sharding.is_uninformative or sharding.mesh.is_single_device
    )


def _is_on_one_device(op: Op) -> bool:
    """As a callback is. That is the one sharding that XLA does read from an op."""
    return any(result.sharding and result.sharding.mesh.is_single_device for result in op.results)
