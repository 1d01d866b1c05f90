"""Gives each consumer its own copy of a constant expression, so that no sharding travels through one."""

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.graph.editing import Edits, copy_op, set_operand
from shardfold.passes.graph.functions import SymbolNamer, callees_first, drop_unused_functions, give_own_callees
from shardfold.passes.graph.limits import MAX_OPS
from shardfold.passes.graph.nodes import ERASED, Call, Function, Graph, Op, Value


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
        constant: set[Value] = set()
        # Most expressions have one consumer already. Only these values need copying.
        shared: set[Value] = set()
        expressions: list[Op] = []
        consumers: list[Op] = []
        only_constant_kinds = function.has_body
        for op in function.body.walk():
            signature = op.signature
            is_constant_call = op.__class__ is Call and op.callee in self.constant_functions
            if not (signature.may_be_constant or is_constant_call):
                only_constant_kinds = only_constant_kinds and signature.name in (ops.GROUP, ops.RETURN)
            elif constant.issuperset(op.operands):
                constant.update(op.results)
                expressions.append(op)
                is_entangled = is_constant_call or not shared.isdisjoint(op.operands)
                for result in op.results:
                    if result.type.rank and (is_entangled or len(result.uses) != 1):
                        shared.add(result)
                continue
            elif signature.name == ops.BROADCAST and not op.operands[0].type.rank:
                # A broadcast of any scalar is copied too, but does not make its users constant.
                if op.results[0].type.rank and len(op.results[0].uses) > 1:
                    shared.add(op.results[0])
                    expressions.append(op)
                continue
            if not shared.isdisjoint(op.operands) and signature.name != ops.GROUP:
                consumers.append(op)
        if only_constant_kinds:
            self.constant_functions.add(function)
        with Edits() as edits:
            if consumers:
                for position, op in enumerate(expressions):
                    op.position = position
            for consumer in consumers:
                for index, operand in enumerate(consumer.operands):
                    if operand in shared:
                        set_operand(consumer, index, self.copy_expression(operand, edits))
            _erase_unused(expressions, edits)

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
        for op in sorted(members, key=lambda member: member.position):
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


def _erase_unused(expressions: list[Op], edits: Edits) -> None:
    """Groups do not keep an expression alive."""
    for op in reversed(expressions):
        if not _has_live_user(op):
            for result in op.results:
                for user, _ in result.uses:
                    if user.state != ERASED:
                        edits.erase(user)
            edits.erase(op)


def _has_live_user(op: Op) -> bool:
    for result in op.results:
        for user, _ in result.uses:
            if user.state != ERASED and user.signature.name != ops.GROUP:
                return True
    return False
