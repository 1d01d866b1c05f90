"""Reads a plan's decisions off the graph that holds it, and applies them to another graph of the program."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.no_ops import unchanged_source
from shardfold.passes.graph.nodes import Block, Call, Function, Graph, Op, Use, Value
from shardfold.passes.partitioning.plan import Plan, Waypoint
from shardfold.passes.planning.saved.listing import Path, positions_in
from shardfold.passes.planning.saved.records import Decision, Move

Decisions = Mapping[Path, Decision]

WHOLE_PROGRAM: Path = ()
"""Has a decision if all of main is one island. Its `return` says so in a plan, but may have no line in the listing."""


def decisions_in(graph: Graph, main: Function, islands: frozenset[Op]) -> Decisions:
    """For a graph to which a plan has been applied, and whose islands are not yet written."""
    within_islands = islands.union(inner for op in islands for region in op.regions for inner in region.walk())
    constants: set[Value] = set()
    is_one_island = main.body.ops[-1] in islands
    decisions = {WHOLE_PROGRAM: Decision(is_island=True)} if is_one_island else {}
    for path, op in _with_paths(graph, main):
        signature = op.signature
        # Each user gets its own copy of these, in the layout that it wants.
        if signature.is_scalar_broadcast or (signature.may_be_constant and constants.issuperset(op.operands)):
            constants.update(op.results)
            continue
        moves, made, needs_constants = (
            [],
            [],
            is_one_island or op in within_islands or signature.name in ops.EDGE_OWNERS,
        )
        for index, operand in enumerate(op.operands):
            source, route = (
                _route_to(op, operand, constants) if operand.op and operand.op.name in ops.MARKERS else (operand, ())
            )
            if route:
                moves.append((index, route))
            if needs_constants and source in constants and (layout := _layout_of(source)):
                made.append((index, layout))
        results, arguments = tuple(map(_layout_of, op.results)), tuple(map(_layout_of, _own_arguments(op)))
        decisions[path] = Decision(results, arguments, tuple(moves), tuple(made), op in islands)
    return decisions


def apply_decisions(decisions: Decisions, graph: Graph, main: Function, mesh: Mesh) -> Plan:
    """Edits a graph whose calls are inlined, and which has no annotations left. The islands are left to write."""
    sharding = functools.cache(functools.partial(Sharding.of_layout, mesh))
    shardings: dict[Value, Sharding] = {}
    routes: dict[Use, tuple[Waypoint, ...]] = {}
    islands = [main.body.ops[-1]] if WHOLE_PROGRAM in decisions else []

    def fitted(layout: Layout, value: Value) -> Sharding:
        if len(layout) != value.type.rank:
            raise ShardfoldError(f"the plan is damaged: it gives {sharding(layout)} to a {value.type}", value.location)
        return sharding(layout)

    for op, decision in _decided(decisions, graph, main):
        for value, layout in (*zip(op.results, decision.results), *zip(_own_arguments(op), decision.arguments)):
            if layout:
                shardings[value] = fitted(layout, value)
        try:
            for index, moves in decision.moves:
                blocks = [each.block for each in (op, *op.ancestors())]
                routes[op, index] = tuple(
                    Waypoint(blocks[move.hoisted], fitted(move.layout, op.operands[index])) for move in moves
                )
            for index, layout in decision.constants:
                shardings.update(dict.fromkeys(_of_its_shape(op.operands[index]), fitted(layout, op.operands[index])))
        except IndexError:
            raise ShardfoldError(
                "the plan is damaged: this op lacks an operand or a loop that it names", op.location
            ) from None
        islands += [op] * decision.is_island
    # A step at a time: a whole route would be cut short where it returns to a layout, after a user's constraint.
    for step in range(max(map(len, routes.values()), default=0)):
        Plan(mesh, routes={use: (route[step],) for use, route in routes.items() if step < len(route)}).applied()
    return Plan(mesh, shardings, islands=frozenset(islands)).applied()


def _decided(decisions: Decisions, graph: Graph, main: Function) -> list[tuple[Op, Decision]]:
    """Drops the ops that change nothing and have no decision. Only annotations can have kept them until now."""
    decided = []
    with Edits() as edits:
        for path, op in _with_paths(graph, main):
            if decision := decisions.get(path):
                decided.append((op, decision))
            elif same := unchanged_source(op):
                replace_uses(op.results[0], same)
                edits.erase(op)
    return decided


def _with_paths(graph: Graph, main: Function) -> Iterator[tuple[Path, Op]]:
    """The ops that come from the module, in text order, through the calls that stay calls."""
    positions, inlined_calls = positions_in(graph), graph.arena.inlined_calls
    inlined_paths: dict[Op, Path] = {}

    def calls_before(op: Op, around: Path) -> Path:
        if (call := inlined_calls.get(op)) is None:
            return around
        if call not in inlined_paths:
            inlined_paths[call] = (*calls_before(call, around), positions[id(call.handle)][0])
        return inlined_paths[call]

    def walk(block: Block, around: Path) -> Iterator[tuple[Path, Op]]:
        for op in block.ops:
            position, name = positions.get(id(op.handle), (0, ""))
            if name == op.signature.name and name not in ops.MARKERS:
                calls = calls_before(op, around)
                yield (*calls, position), op
                for region in op.regions:
                    yield from walk(region, calls)
                if isinstance(op, Call):
                    yield from walk(op.callee.body, (*calls, position))

    return walk(main.body, ())


def _own_arguments(op: Op) -> Sequence[Value]:
    """Those that have layouts of their own, where a loop's have those of its results."""
    if isinstance(op, Call):
        return op.callee.body.arguments
    return op.regions[0].arguments if op.signature.name in ops.COMPUTATIONS else ()


def _layout_of(value: Value) -> Layout | None:
    """None for a scalar, and for a value on a single device."""
    return (value.sharding and value.sharding.layout) or None


def _route_to(user: Op, operand: Value, constants: set[Value]) -> tuple[Value, tuple[Move, ...]]:
    markers = []
    while operand.op and operand.op.name in ops.MARKERS:
        markers.append(operand.op)
        operand = operand.op.operands[0]
    blocks, moves = [each.block for each in (user, *user.ancestors())], []
    present = None if operand in constants else _layout_of(operand)
    for marker in reversed(markers):
        if (layout := _layout_of(marker.results[0])) and layout != present:
            moves.append(Move(present := layout, blocks.index(marker.block)))
    return operand, tuple(moves)


def _of_its_shape(constant: Value) -> list[Value]:
    """It, and the values from which it is computed element by element."""
    found = {constant: None}
    pending = [constant]
    while pending:
        op = pending.pop().op
        for value in op.operands if op and op.signature.is_elementwise else ():
            if value.type.rank and value not in found:
                found[value] = None
                pending.append(value)
    return list(found)
