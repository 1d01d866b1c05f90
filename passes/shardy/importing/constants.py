"""Gives each consumer its own copy of a constant expression, so that no sharding travels through one."""

from operator import attrgetter

from shardfold.dialect import ops
from shardfold.passes.graph.editing import Edits, copy_op
from shardfold.passes.graph.functions import (
    Size,
    SymbolNamer,
    callees_first,
    drop_unused_functions,
    expanded_size,
    give_own_callees,
)
from shardfold.passes.graph.nodes import ERASED, Call, Function, Graph, Op, Value

_POSITION = attrgetter("position")


def split_constants(graph: Graph) -> None:
    splitter = _Splitter(graph)
    for function in callees_first(graph):
        splitter.split_function(function)
    drop_unused_functions(graph)


class _Splitter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.namer = SymbolNamer(graph)
        self.constant_functions: dict[str, Size] = {}
        self.copied = Size()
        self.groups: dict[Op, list[Op]] = {}

    def split_function(self, function: Function) -> None:
        walked = function.body.walk()
        constant: set[Value] = set()
        shared: set[Value] = set()  # most expressions have one consumer already; only these values need copying
        unused: list[Op] = []
        for op in walked:
            signature = op.signature
            if signature.may_be_constant:
                if not _all_among(op.operands, constant):
                    # A broadcast of any scalar is copied too, but does not make its users constant.
                    if signature.is_scalar_broadcast and len((result := op.results[0]).uses) > 1 and result.type.rank:
                        shared.add(result)
                    continue
                is_entangled = any(operand in shared for operand in op.operands)
            elif signature.is_landmark and self.calls_constant_function(op) and _all_among(op.operands, constant):
                is_entangled = True
            else:
                continue
            for result in op.results:
                constant.add(result)
                if is_entangled or len(result.uses) != 1 or result.uses[0][0].signature.name == ops.GROUP:
                    unused.append(op)  # perhaps, once its consumers have copies
                    if result.type.rank and (is_entangled or len(result.uses) != 1):
                        shared.add(result)
            if not op.results:
                unused.append(op)
        is_constant = function.has_body and all(map(self.is_of_constant_kind, walked))
        with Edits() as edits:
            if shared:
                self.give_own_copies(walked, constant, shared, edits)
        with Edits() as edits:
            _erase_unused([*unused, *(value.op for value in shared - constant if value.op)], constant, edits)
        if is_constant:
            self.constant_functions[function.origin] = expanded_size(function, self.constant_functions)

    def calls_constant_function(self, op: Op) -> bool:
        return isinstance(op, Call) and op.callee.origin in self.constant_functions

    def is_of_constant_kind(self, op: Op) -> bool:
        return op.signature.may_be_constant or op.name in (ops.GROUP, ops.RETURN) or self.calls_constant_function(op)

    def give_own_copies(self, walked: list[Op], constant: set[Value], shared: set[Value], edits: Edits) -> None:
        for position, op in enumerate(walked):
            op.position = position
        consumers = {
            user
            for value in shared
            for user, _ in value.uses
            if not (user.results and user.results[0] in constant) and user.signature.name != ops.GROUP
        }
        # All copies are counted before any is made.
        wanted = [
            (consumer, index, self.expression_of(operand))
            for consumer in sorted(consumers, key=_POSITION)
            if consumer.results
            or not (self.calls_constant_function(consumer) and _all_among(consumer.operands, constant))
            for index, operand in enumerate(consumer.operands)
            if operand in shared
        ]
        for consumer, index, members in wanted:
            edits.rewire(consumer, index, self.copy_expression(members, edits)[consumer.operands[index]])

    def expression_of(self, root: Value) -> list[Op]:
        """The ops that compute it, in text order, down to but not including scalars."""
        members: set[Op] = set()
        pending = [root]
        while pending:
            op = pending.pop().op
            assert op is not None
            if op not in members:
                members.add(op)
                pending += [operand for operand in op.operands if operand.type.rank]
        callees = [self.constant_functions[op.callee.origin] for op in members if isinstance(op, Call)]
        self.copied = self.copied.plus([Size(len(members)), *callees])
        if self.copied.is_excessive:
            raise self.copied.refusal("copying constants for each use", root.location)
        return sorted(members, key=_POSITION)

    def copy_expression(self, members: list[Op], edits: Edits) -> dict[Value, Value]:
        """Each copy stands just before its original."""
        copies: dict[Value, Value] = {}
        for op in members:
            copy = copy_op(op, copies, op.block)
            edits.insert_before(op, copy)
            if isinstance(copy, Call):
                give_own_callees(self.graph, [copy], self.namer)
            for group in self.groups_on(op):
                edits.insert_before(op, copy_op(group, copies, op.block))
            for result in op.results:
                if not result.type.rank:
                    del copies[result]
        return copies

    def groups_on(self, op: Op) -> list[Op]:
        if op not in self.groups:
            self.groups[op] = [user for result in op.results for user, _ in result.uses if user.name == ops.GROUP]
        return self.groups[op]


def _all_among(values: list[Value], known: set[Value]) -> bool:
    return all(value in known for value in values)


def _erase_unused(suspects: list[Op], constant: set[Value], edits: Edits) -> None:
    """Groups do not keep an expression alive."""
    users_left: dict[Op, int] = {}

    def count_users(op: Op) -> int:
        return sum([user.signature.name != ops.GROUP for result in op.results for user, _ in result.uses])

    doomed = [op for op in dict.fromkeys(suspects) if not _has_live_user(op)]
    while doomed:
        op = doomed.pop()
        for result in op.results:
            for user, _ in result.uses:
                if user.state != ERASED:
                    edits.erase(user)
        edits.erase(op)
        for operand in op.operands:
            if operand in constant and (definer := operand.op):
                users_left[definer] = (users_left.get(definer) or count_users(definer)) - 1
                if not users_left[definer]:
                    doomed.append(definer)


def _has_live_user(op: Op) -> bool:
    for result in op.results:
        for user, _ in result.uses:
            if user.signature.name != ops.GROUP:
                return True
    return False
