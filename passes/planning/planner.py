"""From a graph as read to the best plan found for it."""

import functools
from collections.abc import Iterable

from shardfold.dialect import ops
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.estimate import Estimate, estimate, estimate_of
from shardfold.passes.graph.nodes import Function, Graph, Value
from shardfold.passes.graph.program import main_function, main_mesh
from shardfold.passes.partitioning.emitting.islands import emit_islands
from shardfold.passes.partitioning.lowering import lower
from shardfold.passes.partitioning.lowering.walker import evenly_split
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.profiles import profile_of
from shardfold.passes.partitioning.trace import Trace
from shardfold.passes.planning.choices import Choices
from shardfold.passes.planning.demands import (
    annotated_arguments,
    collect_demands,
    keep_only_demanded_reshards,
    move_demands_onto_reshards,
)
from shardfold.passes.planning.exploring import Explorer
from shardfold.passes.planning.finishing import Finisher
from shardfold.passes.planning.manual import has_own_partitioner, is_manual, is_open, manual_computations
from shardfold.passes.planning.parts import Parts, parts_for
from shardfold.passes.planning.saved.decisions import Decisions, decisions_in
from shardfold.passes.planning.search import Trial
from shardfold.passes.planning.setting import Setting
from shardfold.passes.planning.variables import Variables
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.xla_view import inline_calls, propagate_as_xla


class Unplannable(Exception):
    """The module is valid, but outside what the solver can handle. The message says how."""


def lower_plan(main: Function, plan: Plan, setting: Setting) -> Trace:
    profile = profile_of(setting.hardware.back_end, at_worst=True)
    return lower(main, plan, setting.rules, setting.hardware, profile, setting.assumed_trips)


class Planner:
    def __init__(self, graph: Graph, setting: Setting) -> None:
        """Imports and propagates the graph as XLA would, and notes what the user demands."""
        self.graph, self.setting = graph, setting
        setting.progress("propagating")
        inline_calls(graph)
        self.inlined_ops = graph.walk()
        arguments = annotated_arguments(graph)
        import_graph(graph)
        self.demands = collect_demands(graph, arguments)
        for result in (result for function in graph.entry_functions() for result in function.results):
            if result in self.demands:  # as export will leave it
                self.demands[result] = evenly_split(self.demands[result], result)
        grouped = [op.operands[0] for op in graph.landmarks(ops.GROUP)]
        propagate_as_xla(graph, setting.rules, setting.hardware.back_end)
        self.mesh = main_mesh(graph)
        # Groups, closed manual computations and calls with their own partitioner stay as propagation leaves them.
        calls = [op for op in graph.walk() if has_own_partitioner(op) and not is_manual(op)]
        self.fixed_operands = {op: [self._closed(value, value.sharding) for value in op.operands] for op in calls}
        closed = [op for op in manual_computations(graph) if not is_open(op)]
        fixed = [result for op in [*closed, *calls] for result in op.results]
        self.demand((value, value.sharding) for value in [*map(_without_edge, grouped), *fixed])

    @functools.cached_property
    def baseline(self) -> Estimate:
        """What XLA makes of the graph. It has to be asked for before the search, which edits that."""
        setting = self.setting
        return estimate(self.graph, setting.rules, setting.hardware, assumed_trips=setting.assumed_trips)

    @property
    def main(self) -> Function:
        if function := main_function(self.graph):
            return function
        raise Unplannable("the module has no function to plan")

    def demand(self, pairs: Iterable[tuple[Value, Sharding | None]]) -> None:
        for value, sharding in pairs:
            if value.type.rank:
                self.demands[value] = self._closed(value, sharding)

    def _closed(self, value: Value, sharding: Sharding | None) -> Sharding:
        return sharding.closed() if sharding else Sharding.empty(self.mesh, value.type.rank, closed=True)

    def search(self, meshes: Iterable[Mesh], limit: float, *, may_add_axes: bool = False) -> Trial:
        """Tries each mesh, then finer divisions of the best, and then islands."""
        graph, setting = self.graph, self.setting
        self._check_plannable()
        keep_only_demanded_reshards(graph, self.demands)
        move_demands_onto_reshards(graph, self.demands)
        setting.progress("folding repeated layers")
        choices = Choices(self.main, setting.rules, self.demands, self.fixed_operands, setting.assumed_trips)
        self.variables = Variables(choices)
        explorer = Explorer(self.variables, setting, limit, self.estimate)
        explorer.explore(list(map(self._parts, meshes)), may_add_axes=may_add_axes)
        self.ranking = explorer.ranking
        self.solved = self.ranking[0]
        return Finisher(self.main, setting, limit, self.lower).finish(self.ranking, self._propagated())

    def _propagated(self) -> Plan | None:
        """The layouts that the graph has, with the arguments where they are demanded. None if it has no annotations."""
        if not self.demands:
            return None
        arguments = self.main.body.arguments
        boundary = {value: value.sharding for value in (*arguments, *self.main.results) if value.type.rank}
        boundary |= {value: each for value in arguments if (each := self.demands.get(value)) and each.is_closed}
        return Plan(self.mesh, {value: self._closed(value, each) for value, each in boundary.items()})

    def lower(self, plan: Plan) -> Trace:
        return lower_plan(self.main, plan, self.setting)

    def estimate(self, plan: Plan) -> Estimate:
        return estimate_of(self.lower(plan), self.setting.hardware)

    def write(self, plan: Plan) -> Decisions:
        """Edits the graph to follow the plan, and returns what a plan file needs. No other can be tried afterwards."""
        rest = plan.applied()
        decisions = decisions_in(self.graph, self.main, rest.islands)
        if plan.mesh != self.mesh:
            self.graph.map_shardings(lambda each: each.replace(mesh=plan.mesh) if each.mesh.axes else each)
            self.graph.meshes[plan.mesh.name or ""] = plan.mesh
        if rest.islands:
            emit_islands(self.graph, self.lower(rest))
        return decisions

    def _parts(self, mesh: Mesh) -> Parts:
        demands = {choice.demand for choice in self.variables.choices.all if choice.demand}
        return parts_for(mesh, sorted({demand.layout for demand in demands}))

    def _check_plannable(self) -> None:
        for sharding in self.graph.source_shardings:
            if sharding.mesh.axes and sharding.mesh.contents != self.mesh.contents:
                raise Unplannable(f"the module uses several meshes ({self.mesh}; {sharding.mesh})")
            if sharding.unreduced:
                raise Unplannable("the module has unreduced axes")
        if any(op.name in ops.SDY_COLLECTIVES and not is_manual(op) for op in self.inlined_ops):
            raise Unplannable("the module already has explicit sdy collectives")


def _without_edge(value: Value) -> Value:
    return value.op.operands[0] if value.op and value.op.name in ops.EDGES else value
