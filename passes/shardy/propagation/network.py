"""Lays a graph out for the driver: each op's position, stepper and slots, and the ties between values."""

from collections import defaultdict
from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.factors import Rule, identity_rule
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.edges import callers_by_function, edge_of, home_of, source_uses
from shardfold.passes.graph.editing import is_dead
from shardfold.passes.graph.nodes import NEW, Function, Graph, ManualComputation, Op, Use, Value
from shardfold.passes.graph.op_rules import CONTEXTUAL, RuleBook
from shardfold.passes.shardy.propagation.schedule import Sweep, Timing, timing_of
from shardfold.passes.shardy.propagation.stepper import Behaviour, Stepper, TargetView
from shardfold.passes.shardy.propagation.strategies import Direction

FUNCTION_RESULT = Signature("function result", ())
"""Of the stand-in op that ties a returned value to its function's result."""

_DECIDED_BY_SIGNATURE = ops.SAME_TYPE_UNARY | ops.SAME_TYPE_BINARY | ops.CONSTANTS | ops.EDGES


class Network:
    def __init__(
        self, graph: Graph, order: list[Op], rules: RuleBook, sweeps: Sequence[Sweep], groups: list[list[Value]]
    ) -> None:
        self.graph, self.rules, self.sweeps = graph, rules, sweeps
        self.idle = Stepper(Behaviour(identity_rule(()), Direction.NONE), sweeps)  # for ops without a step
        self.dead = Stepper(self.idle.behaviour, sweeps)  # for ops to be erased when their turn comes
        self.ops = order
        self.body_op_count = len(self.ops)  # the stand-ins for function results follow
        self.unknown_ops: list[Op] = []  # the first of each signature
        self.dead_ops: list[Op] = []  # those that are dead from the start
        self.annotated: list[Value] = []  # the values that start with a sharding

        # Writing most values just wakes their definer and users. These need more, as the tables below say.
        self.special: set[Value] = set()
        self.homes: dict[Value, Value | None] = {}
        self.mirrors: dict[Value, list[Value]] = defaultdict(list)  # a loop's block arguments, by home
        self.routes: dict[Use, list[Op]] = defaultdict(list)  # what a use wakes, if not its op
        self.late_routes: dict[Use, list[Op]] = defaultdict(list)  # what it leaves for the next sweep
        self.result_ops: dict[Value, Op] = {}
        self.groups = {member: group for group in groups for member in group}
        self.special.update(self.groups)

        self._steppers: dict[Behaviour, Stepper] = {}
        self._identities: dict[tuple[object, ...], Stepper] = {}
        self._assign_steppers()
        callers = callers_by_function(graph)
        for function in graph.functions:
            self.annotated += [value for value in (*function.body.arguments, *function.results) if value.sharding]
            for op in function.body.walk_landmarks():
                if op.signature.name in ops.EDGES:
                    self._wire_edge(op, source_uses(op.operands[0], callers))
                elif op.regions:
                    self._wire_regions(op)
        for function in graph.entry_functions():
            self._wire_results(function)

    def _assign_steppers(self) -> None:
        by_signature: dict[Signature, Stepper] = {}
        by_operands: dict[tuple[object, ...], Stepper] = {}
        annotated = self.annotated
        key: tuple[object, ...]
        for position, op in enumerate(self.ops):
            op.position = position
            signature, operands, results = op.signature, op.operands, op.results
            stepper = by_signature.get(signature)
            if stepper is None:
                if len(operands) == 1:
                    key = (signature, operands[0].type)
                else:
                    key = (signature, *[operand.type for operand in operands])
                stepper = by_operands.get(key)
                if stepper is None:
                    stepper = self._stepper_for(op)
                    if _signature_decides_rule(signature):
                        by_signature[signature] = stepper
                    elif signature.name not in CONTEXTUAL:
                        by_operands[key] = stepper
            op.stepper = stepper
            if len(results) == 1:
                result = results[0]
                if len(operands) == 1:
                    op.slots = (operands[0], result)
                elif len(operands) == 2:
                    op.slots = (operands[0], operands[1], result)
                else:
                    op.slots = (*operands, result) if operands else results
                if result.sharding is not None:
                    annotated.append(result)
                if result.uses:
                    continue
            else:
                op.slots = (*operands, *results)
                if results:
                    self.special.update(results)
                    annotated += [result for result in results if result.sharding]
            if signature.is_removable and is_dead(op):
                op.stepper = self.dead
                self.dead_ops.append(op)

    def _stepper_for(self, op: Op) -> Stepper:
        signature = op.signature
        for type in signature.result_types:
            if not type.is_static:
                what = "non-static shapes" if type.is_tensor else "tuples"
                raise ShardfoldError(f"Shardy propagation doesn't support {what}: {type.handle}", op.location)
        if signature.name == ops.BARRIER:
            direction = Direction(signature.get("allowed_direction"))
            return self._shared(Behaviour(identity_rule(op.results[0].type.shape), direction, is_elementwise=True))
        rule = self.rules.rule_of(op)
        if rule is None or not rule.factors or (signature.is_scalar_broadcast and not signature.given_rule):
            if rule is None and self.rules.is_unknown(op):
                self.unknown_ops.append(op)
            return self.idle
        return self._shared(Behaviour(rule, timing_of(signature), signature.is_elementwise, self.rules.conservative))

    def _shared(self, behaviour: Behaviour) -> Stepper:
        stepper = self._steppers.get(behaviour)
        if stepper is None:
            plain = behaviour._replace(rule=_without_idle_detail(behaviour.rule))
            stepper = self._steppers.get(plain) or Stepper(plain, self.sweeps)
            self._steppers[behaviour] = self._steppers[plain] = stepper
        return stepper

    def _identity(self, value: Value, source_count: int, timing: Timing | Direction) -> Stepper:
        key = (value.type.rank, source_count, timing)
        if key not in self._identities:
            self._identities[key] = self._shared(Behaviour(identity_rule((1,) * value.type.rank, source_count), timing))
        return self._identities[key]

    def _wire_edge(self, edge: Op, uses: list[Use]) -> None:
        owner = edge.operands[0]
        sources = [user.operands[index] for user, index in uses]
        if not sources or not owner.type.rank:
            return
        edge.slots = (*sources, *edge.results)
        edge.stepper = self._identity(owner, len(sources), Timing.PASS_THROUGH)
        parent = owner.op or owner.block.owner
        if isinstance(parent, ManualComputation):
            edge.stepper = Stepper(edge.stepper.behaviour, self.sweeps, _manual_view(parent, owner))
        # Shardy does not wake a computation's argument edge when the operand changes.
        is_late = owner.op is None and isinstance(parent, Op)
        for use in uses:
            (self.late_routes if is_late else self.routes)[use].append(edge)
        self.special.update(sources)

    def _wire_regions(self, op: Op) -> None:
        for region in op.regions:
            for argument in region.arguments:
                if argument.sharding:
                    self.annotated.append(argument)
                if argument.type.rank and (home := home_of(argument)) is not argument:
                    self.homes[argument] = home
                    self.special.add(argument)
                    if home:
                        self.mirrors[home].append(argument)
                        self.special.add(home)
                        argument.sharding = home.sharding
            if op.stepper is not self.idle:  # a change inside wakes the enclosing op as well
                self.special.update([value for inner in region.walk() for value in inner.slots if value.type.rank])

    def _wire_results(self, function: Function) -> None:
        terminator = function.body.ops[-1]
        for index, (returned, result) in enumerate(zip(terminator.operands, function.results)):
            if returned.type.rank and returned.type.is_static:
                op = Op(FUNCTION_RESULT, [], function.body, terminator.handle, NEW)
                op.results = (result,)
                op.position, op.slots = len(self.ops), (returned, result)
                op.stepper = self._identity(returned, 1, Direction.BOTH)
                self.ops.append(op)
                self.late_routes[terminator, index].append(op)
                self.result_ops[result] = op
                self.special.update(op.slots)

    def is_stale(self, value: Value) -> bool:
        """Whether the live sharding is elsewhere: on an edge, or on a loop's result."""
        edge = edge_of(value)
        return value in self.homes or (edge is not None and edge.name == ops.DATA_FLOW_EDGE)


def _signature_decides_rule(signature: Signature) -> bool:
    """A shortcut for the commonest ops; the others are told apart by their operands' types too."""
    return signature.is_scalar_broadcast or signature.name in _DECIDED_BY_SIGNATURE


def _without_idle_detail(rule: Rule) -> Rule:
    """Where all slots have the same plain factors, sizes decide nothing, and one cache serves every shape."""
    tensors = {mapping for mapping in rule.mappings if mapping}
    if len(tensors) != 1 or any(len(members) != 1 for members in next(iter(tensors))):
        return rule
    return rule._replace(factors=tuple(factor._replace(size=1) for factor in rule.factors))


def _manual_view(computation: ManualComputation, owner: Value) -> TargetView:
    """The edge stores what its own side sees; its sources are on the other side."""
    declared = owner.sharding if owner.op else computation.in_shardings[owner.index]
    assert declared is not None
    view = TargetView(
        show=lambda sharding: sharding.global_like(declared, computation.manual_axes),
        store=lambda sharding: sharding.local(computation.manual_axes),
    )
    return TargetView(view.store, view.show) if owner.op else view
