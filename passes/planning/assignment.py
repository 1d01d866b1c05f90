"""Writes a plan into the graph: a layout on every value, and a reshard for every move of its routes."""

import functools

from shardfold.dialect import ops
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import Block, Op, Value
from shardfold.passes.partitioning.xla.partitioner import partition
from shardfold.passes.planning.choices import Flow, Link
from shardfold.passes.planning.model import Model
from shardfold.passes.planning.variables import Port, is_tied
from shardfold.passes.shardy.exporting.reshards import layout_of


def assign(model: Model, labels: list[int]) -> dict[Value, Port]:
    """Returns, for each value, the port whose label decides how much of it a device holds."""
    with Edits() as edits:
        assigner = _Assigner(model, labels, edits)
        choices, port = model.variables.choices, model.variables.port
        for flow in choices.flows.values():
            assigner.produce(flow)
        for link in choices.links:
            if not is_tied(link):
                assigner.deliver(link)
        for result, holder in choices.results:
            result.sharding = assigner.sharding_at(port(holder, 0))
        for value, user, slot in choices.constant_uses:
            assigner.shard_constant(value, assigner.sharding_at(port(user, slot)).layout)
    return assigner.deciders


class _Assigner:
    def __init__(self, model: Model, labels: list[int], edits: Edits) -> None:
        self.model, self.edits, self.port = model, edits, model.variables.port
        self.deciders: dict[Value, Port] = {}
        self.copies: dict[tuple[Value, Block, Layout], Value] = {}
        self.sharding = functools.cache(lambda layout: Sharding.of_layout(model.parts.mesh, layout))
        self.sharding_at = functools.cache(lambda port: self.sharding(model.layout(port, labels)))
        self.produced = functools.cache(lambda port, goal: self.sharding(model.produced_layout(port, goal, labels)))
        self.operand_layouts: dict[tuple[int, Layout], list[Layout]] = {}

    def produce(self, flow: Flow) -> None:
        source, first = self.port(flow.source, flow.slot), None
        if flow.hub:
            first = self.port(flow.hub, 0)
        elif flow.links:
            first = self.port(flow.links[0].target, flow.links[0].slot)
        flow.value.sharding = sharding = self.produced(source, first)
        # Where no copy is made, it is the users' layout that keeps the value this large.
        serves_first = first and not any(map(is_tied, flow.links)) and self.sharding_at(first) is sharding
        self.deciders[flow.value] = first if first and serves_first and flow.value.op else source

    def deliver(self, link: Link) -> None:
        flow, value = link.flow, link.flow.value
        if flow.hub:
            # Outside any loop that the user is in, but no earlier than need be.
            anchor = next(op for op in (link.user, *link.user.ancestors()) if op.block is value.block)
            value = self.move(flow, value, self.port(flow.hub, 0), anchor)
        value = self.move(flow, value, self.port(link.target, link.slot), link.user)
        if value is not flow.value:
            self.edits.rewire(link.user, link.index, value)

    def move(self, flow: Flow, value: Value, goal: Port, anchor: Op) -> Value:
        tensor = flow.source.site.tensors[flow.slot]
        route = self.model.router.route(tensor, layout_of(value), self.sharding_at(goal).layout)
        keys = [(flow.value, anchor.block, layout) for layout in route]
        made = max((index for index, key in enumerate(keys) if key in self.copies), default=0)
        for key in keys[made:]:
            if key[2] == layout_of(flow.value):
                self.copies[key] = flow.value
            elif key not in self.copies:
                reshard = self.edits.unary(ops.RESHARD, value, self.sharding(key[2]), anchor.block)
                reshard.handle = anchor.handle
                self.edits.insert_before(anchor, reshard)
                self.copies[key] = reshard.results[0]
                self.deciders[reshard.results[0]] = goal
            value = self.copies[key]
        return value

    def shard_constant(self, root: Value, layout: Layout) -> None:
        """Makes a constant expression directly in the layout that its user wants."""
        pending, seen = [(root, layout)], set()
        while pending:
            value, layout = pending.pop()
            value.sharding, op = self.sharding(layout), value.op
            if op is None or op in seen or not any(operand.type.rank for operand in op.operands):
                continue
            seen.add(op)
            site = self.model.variables.choices.site(op)
            if (key := (id(site), layout)) not in self.operand_layouts:
                layouts = [*(tensor.replicated for tensor in site.tensors[:-1]), layout]
                execution = partition(site, layouts, self.model.parts.mesh).execution
                self.operand_layouts[key] = layouts if execution.halos else list(execution.layouts)
            wanted = [layout] * len(op.operands) if op.signature.is_elementwise else self.operand_layouts[key]
            pending += [pair for pair in zip(op.operands, wanted) if pair[0].type.rank]
