"""Shardy's debug attributes: where each axis came from, and how it moved. They influence no sharding."""

import re
from collections import defaultdict
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.attributes import axis_text
from shardfold.dialect.axes import Axis
from shardfold.dialect.bindings import ir
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.edges import edge_of, home_of
from shardfold.passes.graph.nodes import ERASED, ManualComputation, Op, Value
from shardfold.passes.shardy.propagation.moves import moves_in
from shardfold.passes.shardy.propagation.network import FUNCTION_RESULT, Network
from shardfold.passes.shardy.propagation.observer import Observer
from shardfold.passes.shardy.propagation.stepper import State

_ORIGINS = "sdy.sharding_origins"
_ORIGIN_NAME = "sdy.sharding_origin_name"
_EDGES = "sdy.propagation_edges"


class OriginRecorder(Observer):
    """Writes `sdy.sharding_origins`."""

    def start(self, network: Network) -> None:
        self.graph = graph = network.graph
        self.origins: dict[Value, dict[Axis, str]] = defaultdict(dict)
        self.own_names: dict[Value, str] = {}  # an origin that the value itself shows as "self"
        for number, op in enumerate(graph.landmarks(ops.CONSTRAINT)):
            graph.annotate(op, _ORIGIN_NAME, ir.StringAttr.get(name := f"constraint_{number}"))
            self._seed(op.results[0], op.results[0].sharding, name, applied_to=op.operands[0])
        for number, op in enumerate(graph.landmarks(ops.MANUAL_COMPUTATION)):
            assert isinstance(op, ManualComputation)
            graph.annotate(op, _ORIGIN_NAME, ir.StringAttr.get(f"mc_{number}"))
            for index, argument in enumerate(op.regions[0].arguments):
                self._seed(argument, op.in_shardings[index], f"mc_{number}_input: {index}", op.operands[index])
            for index, result in enumerate(op.results):
                self._seed(result, result.sharding, f"mc_{number}_output: {index}")
        for function in graph.functions:
            for index, argument in enumerate(function.body.arguments):
                self._seed(argument, argument.sharding, f"input: {index}")
            for index, result in enumerate(function.results if function.has_body else ()):
                # A result has no record of its own: it shows that of the returned value.
                self.origins[result] = self.origins[_holder(function.body.returned[index])]
                self._seed(result, result.sharding, f"output: {index}")

    def _seed(self, value: Value, sharding: Sharding | None, name: str, applied_to: Value | None = None) -> None:
        edge = edge_of(value)
        value = edge.results[0] if edge and edge.name == ops.DATA_FLOW_EDGE else value
        self.own_names[value] = name
        holders = [value, _holder(applied_to)] if applied_to and applied_to.sharding is sharding else [value]
        for axis in sum(sharding.layout, ()) if sharding else ():
            for holder in holders:
                self.origins[holder].setdefault(axis, name)

    def step(self, op: Op, sweep: int, state: State) -> None:
        for move in moves_in(op.stepper, state, sweep):
            known = self.origins[_holder(op.slots[move.source])]
            related = (name for axis, name in known.items() if axis.contains(move.axis) or move.axis.contains(axis))
            if origin := known.get(move.axis) or next(related, None):
                self.origins[_holder(op.slots[move.target])].setdefault(move.axis, origin)

    def finish(self) -> None:
        for function in self.graph.functions:
            for value in (*function.body.arguments, *function.results):
                if self.origins[value]:
                    self.graph.annotate(value, _ORIGINS, self._dictionary(value))
        for op in self.graph.walk():
            if any(self.origins[result] for result in op.results):
                entries = list(map(self._dictionary, op.results))
                is_lone = op.name in (ops.CONSTRAINT, ops.DATA_FLOW_EDGE)
                self.graph.annotate(op, _ORIGINS, entries[0] if is_lone else ir.ArrayAttr.get(entries))

    def _dictionary(self, value: Value) -> ir.Attribute:
        own = self.own_names.get(value)
        return ir.DictAttr.get(
            {
                axis.name + str(axis)[len(axis.name) + 2 :]: ir.StringAttr.get("self" if name == own else name)
                for axis, name in self.origins[value].items()
            }
        )


def _holder(value: Value) -> Value:
    return home_of(value) or value if value.uses else value


class _Record(NamedTuple):
    step: int
    source: int
    targets: list[int]


class EdgeRecorder(Observer):
    """Writes `sdy.propagation_edges`."""

    def start(self, network: Network) -> None:
        self.graph = network.graph
        self.records: dict[Op, dict[Axis, _Record]] = defaultdict(dict)
        self.first_results: dict[object, Op] = {}
        earlier = [str(op.signature.attributes.get(_EDGES, "")) for op in network.ops]
        self.number = max(
            (int(number) + 1 for text in earlier for number in re.findall(r"step-(\d+)", text)), default=0
        )

    def step(self, op: Op, sweep: int, state: State) -> None:
        # As in Shardy, an op keeps the first record of each axis, and a function's results count as one op.
        records = self.records[self.first_results.setdefault(op.block, op) if op.signature is FUNCTION_RESULT else op]
        for move in moves_in(op.stepper, state, sweep):
            record = records.setdefault(move.axis, _Record(self.number, move.source, []))
            if record.step == self.number:
                record.targets.append(move.target)
        self.number += 1

    def finish(self) -> None:
        for op, records in self.records.items():
            if records and op.state != ERASED:
                holder = op.block.function.results[0] if op.signature is FUNCTION_RESULT else op
                self.graph.annotate(holder, _EDGES, _edges_attribute(records, len(op.slots) - len(op.results)))


def _edges_attribute(records: dict[Axis, _Record], operand_count: int) -> ir.Attribute:
    def node(slot: int) -> str:
        return f"operand-{slot}" if slot < operand_count else f"result-{slot - operand_count}"

    steps: dict[int, list[str]] = defaultdict(list)
    for axis, (step, source, targets) in sorted(records.items(), key=lambda item: (item[1].step, item[0])):
        steps[step].append(f"{{{axis_text(axis)} = {node(source)} -> [{', '.join(map(node, targets))}]}}")
    entries = ", ".join(f"{{step-{step} = [{', '.join(moves)}]}}" for step, moves in steps.items())
    return ir.Attribute.parse(f"#sdy.propagation_edges<[{entries}]>")
