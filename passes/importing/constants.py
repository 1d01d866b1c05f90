"""Gives each consumer its own copy of a constant expression, so that no sharding travels through one."""

from operator import attrgetter

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.graph.editing import Edits, copy_op
from shardfold.passes.graph.functions import SymbolNamer, callees_first, drop_unused_functions, give_own_callees
from shardfold.passes.graph.limits import MAX_OPS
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
        self.constant_functions: set[Function] = set()
        self.copy_budget = MAX_OPS
        self.groups: dict[Op, list[Op]] = {}

    def split_function(self, function: Function) -> None:
        walked = function.body.walk()
        constant: set[Value] = set()
        shared: set[Value] = set()  # most expressions have one consumer already; only these values need copying
        unused: list[Op] = []
        for op in walked:
            signature = op.signature
            if signature.may_be_constant:
                if not constant.issuperset(op.operands):
                    # A broadcast of any scalar is copied too, but does not make its users constant.
                    if signature.is_scalar_broadcast and len((result := op.results[0]).uses) > 1 and result.type.rank:
                        shared.add(result)
                    continue
                is_entangled = not shared.isdisjoint(op.operands)
            elif signature.is_landmark and self.calls_constant_function(op) and constant.issuperset(op.operands):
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
        if function.has_body and all(map(self.is_of_constant_kind, walked)):
            self.constant_functions.add(function)
        with Edits() as edits:
            if shared:
                self.give_own_copies(walked, constant, shared, edits)
        with Edits() as edits:
            _erase_unused([*unused, *(value.op for value in shared - constant if value.op)], constant, edits)

    def calls_constant_function(self, op: Op) -> bool:
        return isinstance(op, Call) and op.callee in self.constant_functions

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
        for consumer in sorted(consumers, key=_POSITION):
            if not consumer.results and self.calls_constant_function(consumer) and constant >= {*consumer.operands}:
                continue
            for index, operand in enumerate(consumer.operands):
                if operand in shared:
                    edits.rewire(consumer, index, self.copy_expression(operand, edits))

    def copy_expression(self, root: Value, edits: Edits) -> Value:
        """Copies down to, but not including, scalars. Each copy stands just before its original."""
        members: set[Op] = set()
        pending = [root]
        while pending:
            op = pending.pop().op
            assert op is not None
            if op not in members:
                members.add(op)
                pending += [operand for operand in op.operands if operand.type.rank]
        self.copy_budget -= len(members)
        if self.copy_budget < 0:
            raise ShardfoldError(f"copying constants for each use makes over {MAX_OPS:,} ops", root.location)
        copies: dict[Value, Value] = {}
        for op in sorted(members, key=_POSITION):
            copy = copy_op(op, copies, op.block)
            edits.insert_before(op, copy)
            if isinstance(copy, Call):
                give_own_callees(self.graph, [copy], self.namer)
            for group in self.groups_on(op):
                edits.insert_before(op, copy_op(group, copies, op.block))
            for result in op.results:
                if not result.type.rank:
                    del copies[result]
        return copies[root]

    def groups_on(self, op: Op) -> list[Op]:
        if op not in self.groups:
            self.groups[op] = [user for result in op.results for user, _ in result.uses if user.name == ops.GROUP]
        return self.groups[op]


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
