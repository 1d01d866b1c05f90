"""Answers a report's questions about the ops and values of an inlined, exported graph."""

import functools
import math
import re
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.diagnostics import UNNAMED_FILE, Place
from shardfold.dialect.factors import Rule, identity_rule
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.cost.estimate import Estimate
from shardfold.passes.graph.naming import ValueNames, inlined_call_of, original_of, shortened, source_of
from shardfold.passes.graph.nodes import Block, Call, Function, Graph, ManualComputation, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.graph.trips import trip_count
from shardfold.passes.partitioning.sites import tensor_of
from shardfold.passes.report.records import OpOrigin, ShardedValue
from shardfold.passes.shardy.exporting.reshards import layout_of
from shardfold.passes.shardy.propagation.projection import Projection

_Item = TypeVar("_Item")
_MODULE_FILE = re.compile(r"\.mlir\b|^-$")


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """In order of first appearance."""
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class ProgramView:
    def __init__(self, graph: Graph, rules: RuleBook, total: Estimate, trips: int, file_name: str | None) -> None:
        self.graph, self.rules, self.total = graph, rules, total
        self.assumed_trips, self._file_name = trips, file_name
        self._names = ValueNames(graph)
        self._places: dict[tuple[int, Op | None], Place | None] = {}
        self._times: dict[Block, int] = {}
        self._callers = {op.callee: op for op in graph.landmarks(ops.CALL) if isinstance(op, Call)}
        # An inlined op keeps its handle, but is named as in the function that it came from.
        self._as_read = {id(op.handle): op for function in graph.source_functions for op in function.source_ops}

    def origin(self, subject: Op | Value) -> OpOrigin:
        if isinstance(subject, Value):
            subject = original_of(subject)
            subject = subject.op or subject
        return OpOrigin("argument" if isinstance(subject, Value) else _label(subject), self._place(subject))

    def origin_of_all(self, subjects: Iterable[Op | Value]) -> OpOrigin:
        first, *others = map(self.origin, subjects)
        return first.joined(others)

    def _place(self, subject: Op | Value) -> Place | None:
        """Spelled the same on every machine, so that reports can be compared."""
        key = (hash(subject.location.attr), inlined_call_of(subject))
        if key not in self._places:
            if (place := source_of(subject)) and place.file in (UNNAMED_FILE, self._file_name):
                place = place._replace(file=self._file_name or place.file)
            elif place:
                place = shortened(place)
            self._places[key] = place
        return self._places[key]

    def likeness(self, subject: Op | Value) -> Hashable:
        """Equal for the same op in each layer. Layers share source lines, but not lines of the module's text."""
        origin = self.origin(subject)
        is_source = origin.source and origin.source.file != self._file_name
        return origin if origin.source and is_source and not _MODULE_FILE.search(origin.source.file) else origin.op

    def sharded(self, value: Value, layout: Layout | None = None) -> ShardedValue:
        layout = layout_of(value) if layout is None else layout
        return ShardedValue(
            self._names.of(self._before_inlining(original_of(value))),
            self._names.argument_name(value),
            str(value.type),
            value.type.shape,
            layout,
            self._mesh_of(value),
            self.manual_axes(value.block),
            math.ceil(tensor_of(value.type).local_bytes(layout)),
            self.copies(value, sum(layout, ())),
        )

    def copies(self, value: Value, used: Axes) -> int:
        """How many devices hold or compute the same, if only those axes split the value."""
        mesh, manual = self._mesh_of(value), self.manual_axes(value.block)
        partial = value.sharding.unreduced if value.sharding else ()
        free = total_size(axis for axis in mesh.axes if axis.name not in manual)
        return max(1, free // total_size({*used, *partial}))

    def _mesh_of(self, value: Value) -> Mesh:
        return value.sharding.mesh if value.sharding and not value.sharding.mesh.is_empty else self.total.mesh

    def _before_inlining(self, value: Value) -> Value:
        if value.op:
            return self._as_read[id(value.op.handle)].results[value.index]
        owner = value.block.owner
        if isinstance(owner, Function):
            return value
        return self._as_read[id(owner.handle)].regions[owner.regions.index(value.block)].arguments[value.index]

    def _enclosing(self, block: Block) -> list[Op]:
        enclosing = []
        while op := (self._callers.get(block.owner) if isinstance(block.owner, Function) else block.owner):
            enclosing.append(op)
            block = op.block
        return enclosing

    def manual_axes(self, block: Block) -> tuple[str, ...]:
        manual = (op for op in self._enclosing(block) if isinstance(op, ManualComputation))
        return tuple(axis for op in manual for axis in op.manual_axes)

    def times(self, op: Op) -> int:
        """How often it runs in a step."""
        if op.block not in self._times:
            trips = [trip_count(loop) for loop in self._enclosing(op.block) if loop.name == ops.WHILE]
            self._times[op.block] = math.prod(self.assumed_trips if each is None else each for each in trips)
        return self._times[op.block]

    def rule(self, op: Op) -> Rule | None:
        return identity_rule(op.results[0].type.shape) if op.name in ops.MARKERS else self.rules.rule_of(op)

    def factors_with(self, op: Op, axis: str) -> tuple[frozenset[int], ...]:
        """For each operand and result, the factors that the axis splits. Empty for an op without a rule."""
        rule = self.rule(op)
        return _factors_with(rule, axis, *[value.sharding for value in (*op.operands, *op.results)]) if rule else ()


def _label(op: Op) -> str:
    """What the user wrote: a constraint stays one, although the graph has made it a reshard."""
    return op.handle.name if op.name in ops.MARKERS else op.signature.label


@functools.lru_cache(maxsize=1 << 14)
def _factors_with(rule: Rule, name: str, *shardings: Sharding | None) -> tuple[frozenset[int], ...]:
    projections = (Projection(sharding, mapping, rule.factors) for sharding, mapping in zip(shardings, rule.mappings))
    return tuple(
        frozenset(factor for factor, axes in projection.axes.items() if any(axis.name == name for axis in axes))
        for projection in projections
    )
