"""The choices that a plan has to make, and the data that flows between them. No mesh comes into it yet."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.factors import Factor, Rule, identity_rule
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.nodes import Block, Call, Function, ManualComputation, Op, Value
from shardfold.passes.graph.op_rules import CONTEXTUAL, RuleBook
from shardfold.passes.graph.program import donated_results
from shardfold.passes.graph.trips import RUN_SHARE, Times, trip_count
from shardfold.passes.partitioning.context import WITH_CONTEXT, context_of
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.sites import Site, merged_site, site_of, tensor_of
from shardfold.passes.partitioning.xla.shifts import shift_of
from shardfold.passes.planning.demands import Demands
from shardfold.passes.planning.manual import is_open

_HOLDER = Signature("holder", ())


_NO_AXES: frozenset[str] = frozenset()


class Crossing(NamedTuple):
    """Of a value into or out of a manual computation. Slot 0 is the block inside, and slot 1 the tensor outside."""

    manual: Layout  # on the factors that follow the block's own
    barred_outside: frozenset[str]


class Choice:
    """How to split one op; or, without an op, the layout in which an argument, a loop or the like holds a value."""

    __slots__ = (
        "barred",
        "crossing",
        "demand",
        "fold",
        "inputs",
        "is_boundary",
        "is_key",
        "is_one_layout",
        "op",
        "outputs",
        "site",
        "times",
        "value",
        "variable",
    )

    def __init__(self, site: Site, op: Op | None, times: Times, demand: Sharding | None = None) -> None:
        self.site, self.op, self.times, self.demand = site, op, times, demand
        self.value: Value | None = None  # that it holds, if it has no op
        self.barred = _NO_AXES  # the manual axes around it
        self.crossing: Crossing | None = None
        self.is_boundary = False  # an input or output of the program, where frameworks cannot spell sub-axes
        self.is_key = False  # a boundary whose last dimension JAX may hide, and so cannot split
        self.inputs: list[Delivery] = []
        self.outputs: list[Flow] = []
        self.fold = self  # the first of the choices that repeat this one, a layer apart
        self.variable = 0  # of the solver
        # Whether all its tensors lie alike.
        self.is_one_layout = op is None or (site.signature.is_elementwise and _is_identity(site.rule))


class Flow:
    """A value, from the choice that makes it to those that use it."""

    __slots__ = ("deliveries", "hub", "slot", "source", "times", "value")

    def __init__(self, value: Value, source: Choice, slot: int, times: Times) -> None:
        self.value, self.source, self.slot, self.times = value, source, slot, times
        self.deliveries: list[Delivery] = []
        self.hub: Choice | None = None  # a layout that several users reach once, and go on from


class Delivery:
    """One use of a value."""

    __slots__ = ("flow", "index", "slot", "target", "times", "user")

    def __init__(self, flow: Flow, target: Choice, slot: int, user: Op, index: int, times: Times) -> None:
        self.flow, self.target, self.slot, self.user, self.index, self.times = flow, target, slot, user, index, times


class Choices:
    """Scalars and constant expressions get no choice: each user has a copy of its own, which follows it."""

    def __init__(
        self,
        main: Function,
        rules: RuleBook,
        demands: Demands,
        fixed_operands: dict[Op, list[Sharding]],
        assumed_trips: int,
    ) -> None:
        self.body, self.fixed_operands = main.body, fixed_operands
        self.rules, self.demands, self.assumed_trips = rules, demands, assumed_trips
        self.all: list[Choice] = []
        self.flows: dict[Value, Flow] = {}
        self.deliveries: list[Delivery] = []  # in text order
        self.constant_uses: list[tuple[Value, Choice, int]] = []
        self.results: list[tuple[Value, Choice]] = []  # the function results, and what decides their layouts
        self._sites: dict[object, Site] = {}
        self._as_it_is = Plan(Mesh(None, ()))
        self._constants: set[Value] = set()
        self._barred = _NO_AXES
        self._visit_main(main)

    def holder(self, value: Value, times: Times, demand: Sharding | None = None) -> Choice:
        type = value.type
        site = self._sites.get(type) or Site(_HOLDER, identity_rule(type.shape, 0), (tensor_of(type),))
        choice = Choice(self._sites.setdefault(type, site), None, times, demand)
        choice.value, choice.barred = value, self._barred
        return choice

    def site(self, op: Op) -> Site:
        shift, context = shift_of(op, self._as_it_is), context_of(op) if op.name in WITH_CONTEXT else None
        rule = self.rules.rule_of(op) if op.name in CONTEXTUAL else None
        if (key := (op.signature, shift, context, rule, *[value.type for value in op.operands])) not in self._sites:
            self._sites[key] = merged_site(op, shift) if shift else site_of(op, self.rules)
        return self._sites[key]

    def _hold(self, values: Sequence[Value], times: Times) -> list[Choice | None]:
        holders = [self._add_holder(value, times) if _is_splittable(value) else None for value in values]
        self._emit(values, holders, times)
        return holders

    def _add_holder(self, value: Value, times: Times, demand: Sharding | None = None) -> Choice:
        self.all.append(self.holder(value, times, demand or self.demands.get(value)))
        return self.all[-1]

    def _emit(self, values: Sequence[Value], holders: Sequence[Choice | None], times: Times) -> None:
        for value, holder in zip(values, holders):
            if holder:
                holder.outputs.append(self.flows.setdefault(value, Flow(value, holder, 0, times)))

    def _feed(self, user: Op, holders: Sequence[Choice | None], times: Times) -> None:
        for index, holder in enumerate(holders):
            if holder:
                self._deliver(user, index, holder, 0, times)

    def _deliver(self, user: Op, index: int, target: Choice, slot: int, times: Times) -> None:
        value = user.operands[index]
        if flow := self.flows.get(value):
            delivery = Delivery(flow, target, slot, user, index, times)
            flow.deliveries.append(delivery)
            target.inputs.append(delivery)
            self.deliveries.append(delivery)
        elif value in self._constants:
            self.constant_uses.append((value, target, slot))

    def _visit_main(self, main: Function) -> None:
        arguments = self._hold(main.body.arguments, 1)
        self._visit(main.body, 1)
        outputs: list[Choice | None] = []
        state = updated_state(main)
        for index, result in enumerate(main.results):
            holder, demand = (arguments[state[index]] if index in state else None), self.demands.get(result)
            # State comes back as it went in; otherwise the plan would hide a reshard between steps.
            if holder and (demand is None or holder.demand in (None, demand)):
                holder.demand = holder.demand or demand
            else:
                holder = self._add_holder(result, 1) if _is_splittable(result) else None
            outputs.append(holder)
        self._finish(main, outputs, 1)
        for holder in filter(None, [*arguments, *outputs]):
            holder.is_boundary = True
        for value, holder in zip([*main.body.arguments, *main.results], [*arguments, *outputs]):
            if holder and _may_hold_random_keys(value.type):
                holder.is_key = True

    def _finish(self, function: Function, holders: Sequence[Choice | None], times: Times) -> None:
        self._feed(function.body.ops[-1], holders, times)
        self.results += [(result, holder) for result, holder in zip(function.results, holders) if holder]

    def _visit(self, block: Block, times: Times) -> None:
        constants, flows = self._constants, self.flows
        for op in block.ops[:-1]:
            signature = op.signature
            if signature.name in ops.EDGE_OWNERS or (isinstance(op, Call) and op.callee.has_body):
                self._visit_regions(op, times)
                continue
            if op in self.fixed_operands:
                self._visit_fixed(op, self.fixed_operands[op], times)
                continue
            tensors = [index for index, value in enumerate(op.operands) if value.type.rank]
            results = [value for value in op.results if value.type.rank]
            if not (tensors or results) or any(r.sharding and r.sharding.mesh.is_single_device for r in op.results):
                continue
            if signature.name == ops.RESHARD:
                self._feed(op, self._hold(op.results, times), times)
            elif signature.may_be_constant and all(op.operands[index] in constants for index in tensors):
                constants.update(results)
            else:
                choice = Choice(self.site(op), op, times)
                choice.barred = self._barred
                self.all.append(choice)
                for index in tensors:
                    self._deliver(op, index, choice, index, times)
                for value in results:
                    flows[value] = flow = Flow(value, choice, len(op.operands) + value.index, times)
                    choice.outputs.append(flow)

    def _visit_fixed(self, op: Op, in_shardings: Sequence[Sharding], times: Times) -> None:
        inputs = zip(op.operands, in_shardings)
        self._feed(op, [self._add_holder(v, times, s) if _is_splittable(v) else None for v, s in inputs], times)
        self._hold(op.results, times)

    def _visit_manual(self, op: ManualComputation, times: Times) -> None:
        """Its body is planned on the axes that it leaves free."""
        body, outside = op.regions[0], self._barred
        self._barred = outside.union(op.manual_axes)

        def cross(inner: Value, outer: Value, declared: Sharding, made: Value, user: Op, index: int) -> None:
            if not _is_splittable(outer):
                return
            manual = declared.without(lambda axis: axis.name not in op.manual_axes or axis.size == 1).layout
            demand = self.demands[made].local(op.manual_axes) if made in self.demands else None
            choice = self._add_holder(inner, times)
            choice.site, choice.crossing = _crossing_site(inner, outer, manual), Crossing(manual, outside)
            choice.demand, choice.is_one_layout = None if demand and demand.is_uninformative else demand, False
            self._deliver(user, index, choice, int(made is inner), times)
            choice.outputs.append(self.flows.setdefault(made, Flow(made, choice, int(made is outer), times)))

        for index, (argument, operand, declared) in enumerate(zip(body.arguments, op.operands, op.in_shardings)):
            cross(argument, operand, declared, argument, op, index)
        self._visit(body, times)
        for returned, result in zip(body.returned, op.results):
            if result.sharding:
                cross(returned, result, result.sharding, result, body.ops[-1], result.index)
        self._barred = outside

    def _visit_regions(self, op: Op, times: Times) -> None:
        if isinstance(op, ManualComputation):
            if is_open(op):
                self._visit_manual(op, times)
            else:
                self._visit_fixed(op, op.global_in_shardings(), times)
            return
        blocks = [op.callee.body] if isinstance(op, Call) else op.regions
        times *= op.signature.get(RUN_SHARE, 1)
        results = self._hold(op.results, times)
        if op.name in (ops.WHILE, ops.OPTIMIZATION_BARRIER):
            self._feed(op, results, times)
        elif op.name not in ops.BRANCHES:
            self._feed(op, self._hold(blocks[0].arguments, times), times)
        if op.name == ops.WHILE:
            trips = trip_count(op)
            times *= self.assumed_trips if trips is None else trips
        for block in blocks:
            if op.name == ops.WHILE:
                self._emit(block.arguments, results, times)
            self._visit(block, times)
            if isinstance(op, Call):
                self._finish(op.callee, results, times)
            elif op.name != ops.WHILE or block is blocks[1]:
                self._feed(block.ops[-1], results, times)


def _crossing_site(inner: Value, outer: Value, manual: Layout) -> Site:
    rule, rank = identity_rule(inner.type.shape, 0), inner.type.rank
    factors = (*rule.factors, *(Factor(total_size(axes)) for axes in manual))
    outside = tuple((rank + dim, dim) if axes else (dim,) for dim, axes in enumerate(manual))
    rule = rule._replace(factors=factors, mappings=(*rule.mappings, outside))
    return Site(_HOLDER, rule, (tensor_of(inner.type), tensor_of(outer.type)))


def _is_identity(rule: Rule) -> bool:
    return not rule.custom and len(rule.factors) == len(rule.mappings[-1])


def _is_splittable(value: Value) -> bool:
    is_elsewhere = value.sharding and value.sharding.mesh.is_single_device
    return value.type.rank > 0 and value.type.is_static and not is_elsewhere


def _may_hold_random_keys(type: ValueType) -> bool:
    return type.element == "ui32" and type.shape[-1] <= 4


def updated_state(main: Function) -> dict[int, int]:
    """For each result that is the next value of an argument, that argument: by donation, or else by type and order."""
    if donated := donated_results(main):
        return donated
    candidates: dict[ValueType, deque[int]] = defaultdict(deque)
    for argument in main.body.arguments:
        candidates[argument.type].append(argument.index)
    return {result.index: candidates[result.type].popleft() for result in main.results if candidates[result.type]}
