"""Walks a function's blocks, and lowers the ops that hand values on: loops, branches, calls and manual computations."""

from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, dividing_prefix
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.nodes import Block, Call, Function, ManualComputation, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.graph.trips import RUN_SHARE, trip_count
from shardfold.passes.partitioning.collectives import Prices
from shardfold.passes.partitioning.local.combiners import Partial
from shardfold.passes.partitioning.lowering.operations import Operations
from shardfold.passes.partitioning.lowering.scopes import Scope
from shardfold.passes.partitioning.lowering.sums import accumulations, declared_partial, invariants, summed_terms
from shardfold.passes.partitioning.partitioners import LocalTypes, Partitioner
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.profiles import Profile
from shardfold.passes.partitioning.router import Route
from shardfold.passes.partitioning.staging import stage
from shardfold.passes.partitioning.trace import (
    Body,
    Control,
    Island,
    LocalType,
    Piece,
    Rename,
    Reshard,
    TaskTimer,
    Trace,
    drop_unused,
)

MAX_NESTING = 200
"""Of regions and of the calls that are not inlined, together."""

_MOVES = ops.SDY_COLLECTIVES | {ops.RESHARD, ops.CONSTRAINT}
_HANDING_ON = _MOVES | ops.EDGE_OWNERS | {ops.CALL}
_SPARE_SHARE = 0.01  # of the device's memory


def lower(
    function: Function, plan: Plan, rules: RuleBook, prices: Prices, profile: Profile | None, assumed_trips: int = 1
) -> Trace:
    """With a profile, XLA partitions all but the plan's islands. Without one, we partition everything."""
    is_one_island = (terminator := function.body.ops[-1]) in plan.islands
    trace = _Walker(function, plan, rules, prices, assumed_trips).walk(None if is_one_island else profile)
    if is_one_island:
        stage(trace, TaskTimer(trace.mesh, prices))
        trace.islands = [Island(terminator, trace.body.tasks, trace.body.returned)]
    return trace


class _Walker(Operations):
    def __init__(self, function: Function, plan: Plan, rules: RuleBook, prices: Prices, assumed_trips: int) -> None:
        super().__init__(plan, rules, _SPARE_SHARE * prices.memory)
        self.prices, self.assumed_trips = prices, assumed_trips
        self.trace = Trace(plan.mesh, function, Body(function.body.ops[-1], []), gathered_ops=self.gathered_ops)
        self._types: LocalTypes = {}
        self._partitioners: dict[object, Partitioner] = {}

    def partitioner(self, mesh: Mesh, free_axes: Axes, profile: Profile | None) -> Partitioner:
        mesh = self.plan.mesh if mesh.contents == self.plan.mesh.contents else mesh
        if (key := (mesh, free_axes, profile)) not in self._partitioners:
            self._partitioners[key] = Partitioner(mesh, free_axes, self.prices, profile, self._types)
        return self._partitioners[key]

    def walk(self, profile: Profile | None) -> Trace:
        trace, mesh = self.trace, self.plan.mesh
        block, body = trace.function.body, trace.body
        scope = Scope(block, body.tasks, self.partitioner(mesh, mesh.axes, profile), None)
        for value in block.arguments:
            body.arguments.append(piece := self._arriving(scope, value, self.plan.sharding_of(value)))
            self._receive(scope, block.ops[0], value, piece)
        self._walk_block(scope)
        results = zip(block.returned, self.routed(scope, body.terminator), trace.function.results)
        body.returned = [self._deliver(scope, body.terminator, v, p, self.plan.sharding_of(r)) for v, p, r in results]
        body.tasks = drop_unused(body.tasks, set(body.returned))
        return trace

    def _walk_block(self, scope: Scope) -> None:
        if scope.depth > MAX_NESTING:
            message = f"regions and calls that stay calls are nested too deeply; the limit is {MAX_NESTING}"
            raise ShardfoldError(message, scope.block.ops[-1].location)
        islands = () if scope.partitioner.is_ours else self.plan.islands
        for op in scope.block.ops[:-1]:
            if op in islands:
                self._island(scope, op)
            elif op.signature.name in _HANDING_ON:
                self._hand_on(scope, op)
            else:
                self.lower(scope, op)

    def _hand_on(self, scope: Scope, op: Op) -> None:
        if op.name in _MOVES:
            self._marker(scope, op)
        elif op.name == ops.WHILE:
            self._loop(scope, op)
        elif isinstance(op, ManualComputation):
            self._manual(scope, op)
        elif isinstance(op, Call) and not op.callee.has_body:
            self.lower(scope, op)
        else:
            self._control(scope, op, [op.callee.body] if isinstance(op, Call) else op.regions)

    def _island(self, scope: Scope, op: Op) -> None:
        mesh = self.plan.mesh
        inner = Scope(scope.block, [], self.partitioner(mesh, mesh.axes, None), scope)
        (self._hand_on if op.name in _HANDING_ON else self.lower)(inner, op)
        results = [self.pieces[value] for value in op.results]
        self.trace.islands.append(Island(op, tasks := drop_unused(inner.tasks, set(results)), results))
        scope.tasks += tasks

    def _marker(self, scope: Scope, op: Op) -> None:
        (value,), (result,), (given,) = op.operands, op.results, self.routed(scope, op)
        self.pieces[result] = piece = self.fetch(scope, op, value, given, self.planned_type(scope, result))
        is_idle = piece is self.pieces[value]
        if not is_idle:
            self.trace.resharded.setdefault(piece, result)
        if value in scope.unsummed and len(value.uses) == 1 and (is_idle or scope.partitioner.is_ours):
            scope.unsummed[result] = scope.unsummed[value]
        if is_idle and scope.partitioner.is_ours:
            scope.copies[result] = scope.copies.setdefault(value, {})
            if value in scope.invariants:
                scope.invariants[result] = scope.invariants[value]

    def _taken(self, scope: Scope, op: Op, types: Sequence[LocalType]) -> list[Piece]:
        return [self.fetch(scope, op, *each) for each in zip(op.operands, self.routed(scope, op), types)]

    def _control(self, scope: Scope, op: Op, blocks: Sequence[Block]) -> None:
        """A branch, a call or a barrier. Each takes its operands in the layouts of its arguments or results."""
        wanted = [self.planned_type(scope, value) for value in op.results]
        holders = op.operands if op.name in ops.BRANCHES else blocks[0].arguments if blocks else op.results
        types = [self.planned_type(scope, value) for value in holders]
        inputs, bodies = self._taken(scope, op, types), []
        for block in blocks:
            bodies.append(body := Body(block.ops[-1], list(map(Piece, block.arguments, types))))
            self.pieces.update(zip(block.arguments, body.arguments))
            inner = Scope(block, body.tasks, scope.partitioner, scope)
            self._walk_block(inner)
            body.returned = self._taken(inner, body.terminator, wanted)
        outputs = list(map(Piece, op.results, wanted))
        scope.tasks.append(Control(op, inputs, outputs, bodies, op.signature.get(RUN_SHARE, 1)))
        self.pieces.update(zip(op.results, outputs))

    def _loop(self, scope: Scope, op: Op) -> None:
        if (trips := trip_count(op)) is None:
            self.trace.unbounded_loops.append(op)
        types = [self.planned_type(scope, value) for value in op.results]
        given, unchanged, scopes, bodies = self.routed(scope, op), invariants(op), [], []
        for block in op.regions:
            bodies.append(body := Body(block.ops[-1], list(map(Piece, block.arguments, types))))
            self.pieces.update(zip(block.arguments, body.arguments))
            scopes.append(inner := Scope(block, body.tasks, scope.partitioner, scope))
            inner.repeats = trips is None or trips > 1
            inner.invariants = {block.arguments[index]: op.operands[index] for index in unchanged}
            inner.accumulations = accumulations(op) if block is op.regions[1] and inner.repeats else {}
            if inner.accumulations and scope.partitioner.is_ours:
                inner.runs_per_sum = dict.fromkeys(summed_terms(op), trips or self.assumed_trips)
            self._walk_block(inner)
        (condition, body), carried = bodies, scopes[1].carried
        condition.returned = [self.pieces[value] for value in condition.terminator.operands]
        body.returned = self._taken(scopes[1], body.terminator, types)
        partials: list[Partial | None] = [None] * len(types)
        for index, (before, after) in carried.items():
            types[index], partials[index] = before.type, before.partial
            body.arguments[index], body.returned[index] = before, after
            condition.arguments[index] = Piece(op.regions[0].arguments[index], before.type, before.partial)
        inputs = [
            self._as_partial(scope, op, self.fetch(scope, op, value, piece, type), partial)
            for value, piece, type, partial in zip(op.operands, given, types, partials)
        ]
        outputs = list(map(Piece, op.results, types, partials))
        scope.tasks.append(Control(op, inputs, outputs, bodies, self.assumed_trips if trips is None else trips))
        for value, piece in zip(op.results, outputs):
            self._receive(scope, op, value, piece)

    def _manual(self, scope: Scope, op: ManualComputation) -> None:
        """Its body is a program on the other axes, whose pieces are those of the program around it."""
        block, outer = op.regions[0], scope.partitioner
        ins = op.global_shardings([self.plan.sharding_of(argument) for argument in block.arguments])
        outs = [self.plan.sharding_of(value) for value in op.results]
        mesh = next((s.mesh for s in (*ins, *outs) if s and s.mesh.axes), outer.mesh)
        around = outer.free_axes if mesh.contents == outer.mesh.contents else mesh.axes
        free = tuple(axis for axis in around if axis.name not in op.manual_axes)
        inner = Scope(block, scope.tasks, self.partitioner(mesh, free, None if outer.is_ours else outer.profile), scope)
        for value, given, sharding, argument in zip(op.operands, self.routed(scope, op), ins, block.arguments):
            piece = self._deliver(scope, op, value, given, sharding := evenly_split(sharding, value))
            own = self._arriving(inner, argument, sharding.local(op.manual_axes))
            scope.tasks.append(Rename(op, [piece], [own]))
            self._receive(inner, op, argument, own)
        self._walk_block(inner)
        for value, given, result, declared in zip(block.returned, self.routed(inner, block.ops[-1]), op.results, outs):
            out = declared and evenly_split(declared, result)
            own = self._deliver(inner, block.ops[-1], value, given, out and out.local(op.manual_axes))
            scope.tasks.append(Rename(op, [own], [piece := self._arriving(scope, result, out)]))
            self._receive(scope, op, result, piece)

    # At a boundary a sharding holds as it is given: with its unreduced axes, and on its own mesh.

    def _on_mesh_of(self, scope: Scope, sharding: Sharding | None) -> Scope:
        mesh, own = sharding.mesh if sharding else None, scope.partitioner
        if mesh is None or not own.is_ours or not mesh.axes or mesh.contents == own.mesh.contents:
            return scope
        return Scope(scope.block, scope.tasks, self.partitioner(mesh, mesh.axes, None), None)

    def _arriving(self, scope: Scope, value: Value, sharding: Sharding | None) -> Piece:
        type = self._on_mesh_of(scope, sharding).local_type(value.type, sharding)
        return Piece(value, type, declared_partial(sharding, value.type.element))

    def _receive(self, scope: Scope, op: Op, value: Value, piece: Piece) -> None:
        if piece.type.mesh != scope.partitioner.mesh:
            foreign = self._on_mesh_of(scope, Sharding.empty(piece.type.mesh, 0))
            whole = self.move(foreign, op, piece, foreign.local_type(value.type, None))
            scope.tasks.append(Rename(op, [whole], [piece := Piece(value, scope.local_type(value.type, None))]))
        if piece.partial:
            scope.unsummed[value] = piece
        self.pieces[value] = self.move(scope, op, piece, self.planned_type(scope, value))

    def _deliver(self, scope: Scope, op: Op, value: Value, given: Piece, sharding: Sharding | None) -> Piece:
        foreign, partial = self._on_mesh_of(scope, sharding), declared_partial(sharding, value.type.element)
        type = foreign.local_type(value.type, sharding)
        if foreign is not scope:
            whole = Piece(value, foreign.local_type(value.type, None))
            scope.tasks.append(Rename(op, [self.whole(scope, op, value)], [whole]))
            return self._as_partial(scope, op, self.move(foreign, op, whole, type), partial)
        if (unsummed := scope.unsummed.get(value)) and (unsummed.type, unsummed.partial) == (type, partial):
            return unsummed
        return self._as_partial(scope, op, self.fetch(scope, op, value, given, type), partial)

    def _as_partial(self, scope: Scope, op: Op, piece: Piece, partial: Partial | None) -> Piece:
        if partial is None:
            return piece
        scope.tasks.append(Reshard(op, piece, term := Piece(piece.value, piece.type, partial), Route(())))
        return term


def evenly_split(sharding: Sharding, value: Value) -> Sharding:
    """With padding, a shard of the whole would not be a shard of the manual computation's part."""
    dims = [dim.with_axes(dividing_prefix(dim.axes, size)) for dim, size in zip(sharding.dims, value.type.shape)]
    return sharding.replace(dims=dims) if value.type.is_static else sharding
