"""Turns the solver's labels into a plan: a layout for every value, and a route for every use that needs another."""

import functools

from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.graph.nodes import Block, Op, Use, Value
from shardfold.passes.partitioning.plan import Plan, Waypoint
from shardfold.passes.partitioning.xla.partitioner import partition
from shardfold.passes.planning.choices import Delivery, Flow
from shardfold.passes.planning.model import Model
from shardfold.passes.planning.variables import Port, is_tied

Deciders = dict[tuple[Value, Layout], Port]
"""For a value in a layout, the port whose label decides how much of it a device holds."""


def assign(model: Model, labels: list[int]) -> tuple[Plan, Deciders]:
    assigner = _Assigner(model, labels)
    choices, port = model.variables.choices, model.variables.port
    for flow in choices.flows.values():
        assigner.produce(flow)
    for delivery in choices.deliveries:
        if not is_tied(delivery):
            assigner.deliver(delivery)
    for result, holder in choices.results:
        assigner.shardings[result] = assigner.sharding_at(port(holder, 0))
    for value, user, slot in choices.constant_uses:
        assigner.shard_constant(value, assigner.sharding_at(port(user, slot)).layout)
    ours = [members for members in model.variables.members if model.strategy(port(members[0], 0), labels).fragment]
    islands = frozenset(choice.op for members in ours for choice in members if choice.op)
    return Plan(model.parts.mesh, assigner.shardings, assigner.routes, islands), assigner.deciders


class _Assigner:
    def __init__(self, model: Model, labels: list[int]) -> None:
        self.model, self.port = model, model.variables.port
        self.shardings: dict[Value, Sharding] = {}
        self.routes: dict[Use, tuple[Waypoint, ...]] = {}
        self.deciders: Deciders = {}
        self.sharding = functools.cache(lambda layout: Sharding.of_layout(model.parts.mesh, layout))
        self.sharding_at = functools.cache(lambda port: self.sharding(model.strategy(port, labels).layouts[port.slot]))
        self.produced = functools.cache(lambda port, goal: self.sharding(model.produced_layout(port, goal, labels)))
        self.operand_layouts: dict[tuple[int, Layout], list[Layout]] = {}

    def produce(self, flow: Flow) -> None:
        source, first = self.port(flow.source, flow.slot), None
        if flow.hub:
            first = self.port(flow.hub, 0)
        elif flow.deliveries:
            first = self.port(flow.deliveries[0].target, flow.deliveries[0].slot)
        self.shardings[flow.value] = sharding = self.produced(source, first)
        self.deciders[flow.value, self.sharding_at(source).layout] = source
        # Where no copy is made, it is the users' layout that keeps the value this large.
        serves_first = first and not any(map(is_tied, flow.deliveries)) and self.sharding_at(first) is sharding
        self.deciders[flow.value, sharding.layout] = first if first and serves_first and flow.value.op else source

    def deliver(self, delivery: Delivery) -> None:
        flow, route = delivery.flow, list[Waypoint]()
        if flow.hub:  # outside any loop that the user is in
            self.extend(route, flow, self.port(flow.hub, 0), flow.value.block)
        self.extend(route, flow, self.port(delivery.target, delivery.slot), delivery.user.block)
        if route:
            self.routes[delivery.user, delivery.index] = tuple(route)

    def extend(self, route: list[Waypoint], flow: Flow, goal: Port, block: Block) -> None:
        own, wanted = self.shardings[flow.value], self.sharding_at(goal)
        if (start := route[-1].sharding if route else own) is wanted:
            return
        for layout in self.model.routes.route(flow.source.site.tensors[flow.slot], start.layout, wanted.layout):
            if layout == own.layout:
                route.clear()
            else:
                route.append(Waypoint(block, self.sharding(layout)))
                self.deciders.setdefault((flow.value, layout), goal)

    def shard_constant(self, root: Value, layout: Layout) -> None:
        """Makes a constant expression directly in the layout that its user wants."""
        pending, seen = [(root, layout)], set[Op]()
        while pending:
            value, layout = pending.pop()
            self.shardings[value], op = self.sharding(layout), value.op
            if op is None or op in seen or not any(operand.type.rank for operand in op.operands):
                continue
            seen.add(op)
            site = self.model.variables.choices.site(op)
            if (key := (id(site), layout)) not in self.operand_layouts:
                layouts = [*(tensor.replicated for tensor in site.tensors[:-1]), layout]
                strategy = partition(site, layouts, self.model.parts.mesh).strategy
                self.operand_layouts[key] = layouts if strategy.collectives else list(strategy.layouts)
            wanted = [layout] * len(op.operands) if op.signature.is_elementwise else self.operand_layouts[key]
            pending += [pair for pair in zip(op.operands, wanted) if pair[0].type.rank]
