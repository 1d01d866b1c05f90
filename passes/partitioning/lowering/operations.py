"""Lowers the ops that have no bodies, and the reshards around them."""

from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING
from shardfold.dialect.axes import without_axes
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.partitioning.cheapest import following
from shardfold.passes.partitioning.collectives import CollectiveKind
from shardfold.passes.partitioning.context import WITH_CONTEXT, context_of
from shardfold.passes.partitioning.local.combiners import ADD, Partial, combiner_for
from shardfold.passes.partitioning.lowering.scopes import Scope
from shardfold.passes.partitioning.lowering.sums import (
    ADDITIONS,
    CONVERT,
    MAY_BE_LINEAR,
    is_linear_in,
    is_scattered,
    is_widening,
)
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.router import Route, legs_of, route_seconds
from shardfold.passes.partitioning.sites import Site, merged_site, site_of, view_site
from shardfold.passes.partitioning.trace import Compute, Decision, LocalType, Piece, Reshard
from shardfold.passes.partitioning.views import REARRANGING, View, view_of
from shardfold.passes.partitioning.xla.shifts import shift_of

_DEEPEST_REPEAT = 12
_SMALL_SOURCE = 16  # a broadcast that enlarges this much is as good as free in any layout


class Operations:
    def __init__(self, plan: Plan, rules: RuleBook, spare_bytes: float) -> None:
        """`spare_bytes` is the most that we hold for the length of a loop, to save a collective in each trip."""
        self.plan, self.rules, self.spare_bytes = plan, rules, spare_bytes
        self.pieces: dict[Value, Piece] = {}  # in the plan's layouts, and combined
        self.gathered_ops: list[Op] = []
        self._sites: dict[object, Site] = {}
        self._undecided: set[object] = set()  # where our strategy depends on which copies are at hand
        self._is_free: dict[Value, bool] = {}

    def planned_type(self, scope: Scope, value: Value) -> LocalType:
        return scope.local_type(value.type, self.plan.shardings.get(value, value.sharding))

    def lower(self, scope: Scope, op: Op) -> None:
        signature, pieces, overrides = op.signature, self.pieces, self.plan.shardings
        given = self.routed(scope, op) if self.plan.routes else [pieces[value] for value in op.operands]
        name = signature.name
        context = context_of(op) if name in WITH_CONTEXT else None
        shift = shift_of(op, self.plan) if name in REARRANGING and not scope.partitioner.is_ours else None
        parts: list[object] = [signature, context, shift]
        for piece in given:
            parts.append(piece.type)
        for value in op.results:
            parts.append(overrides.get(value, value.sharding))
        key = tuple(parts)
        decision = scope.partitioner.decisions.get(key)
        if (
            decision is not None
            and decision.is_in_place
            and signature.is_removable
            and not op.regions
            and name != ops.CUSTOM_CALL
        ):
            outputs = [Piece(value, type) for value, type in zip(op.results, decision.outputs)]
            scope.tasks.append(Compute(op, given, outputs, decision))
            for piece in outputs:
                pieces[piece.value] = piece
        else:
            operands = op.operands
            if decision is None:
                wanted = [self.planned_type(scope, value) for value in op.results]
                site = merged_site(op, shift) if shift else self._site(scope, op)
                decision, operands = self._decide(scope, op, site, given, wanted, key)
                given = given if operands is op.operands else [pieces[value] for value in operands]
            pieces.update(zip(op.results, self._run(scope, op, decision, operands, given)))
        if scope.unsummed and name in MAY_BE_LINEAR:
            self._put_off_sum(scope, op)

    def _site(self, scope: Scope, op: Op) -> Site:
        sees_ranges = scope.partitioner.profile.sees_ranges
        if op.name in WITH_CONTEXT:
            return site_of(op, self.rules, sees_ranges=sees_ranges)
        key = (op.signature, *[value.type for value in op.operands])
        return self._sites.get(key) or self._sites.setdefault(key, site_of(op, self.rules))

    def _decide(
        self, scope: Scope, op: Op, site: Site, given: list[Piece], wanted: list[LocalType], key: object
    ) -> tuple[Decision, list[Value]]:
        """Also returns the operands of its site, which for a view are not the op's."""
        partitioner, operands = scope.partitioner, op.operands
        types = [*(piece.type for piece in given), *wanted]
        if not partitioner.is_ours:
            return partitioner.decisions.setdefault(key, partitioner.decide(site, types)), operands
        if (partitioner, key) not in self._undecided:
            if decision := partitioner.decide_in_place(site, types):
                return partitioner.decisions.setdefault(key, decision), operands
            self._undecided.add((partitioner, key))
        if view := self._view(op):
            site, operands = view_site(op, view), [value for value in (view.base, view.fill) if value]
            given = [self.pieces[value] for value in operands]
            types = [*(piece.type for piece in given), *wanted]
        sources = tuple(
            () if self._is_made_anywhere(value) else (piece.type, *scope.copies_of(value))
            for value, piece in zip(operands, given)
        )
        runs = scope.runs_per_sum.get(op.results[0], 1) if op.results else 1
        situation = (key, site.rows, *types, sources, runs)
        if situation not in partitioner.decisions:
            layouts = [[each.layout for each in held] for held in sources]
            partitioner.decisions[situation] = partitioner.decide(site, types, layouts, runs)
        return partitioner.decisions[situation], operands

    def _view(self, op: Op) -> View | None:
        """Only if no value on the way is resharded, as that may well be where the tensor is smallest."""
        if op.name not in REARRANGING or any((op, index) in self.plan.routes for index in range(len(op.operands))):
            return None
        layout = self.plan.layout_of(op.results[0])
        view = view_of(op, lambda value: value.block is op.block)
        if not view or self.plan.layout_of(view.base) != layout:
            view = view_of(op, lambda value: value.block is op.block and self.plan.layout_of(value) == layout)
        is_composed = view and (op.name == ops.CONCATENATE or view.base is not op.operands[0])
        return (
            view if view and is_composed and view.base.type.element_count and op.results[0].type.element_count else None
        )

    def _run(
        self,
        scope: Scope,
        op: Op,
        decision: Decision,
        operands: Sequence[Value],
        given: Sequence[Piece],
        *,
        is_repeat: bool = False,
    ) -> list[Piece]:
        inputs = []
        for value, piece, route in zip(operands, given, decision.inputs):
            for type in route:
                piece = self.fetch(scope, op, value, piece, type)
            inputs.append(piece)
        if op.regions:
            inputs += [self.whole(scope, op, value) for value in _captured(op)]
        task = Compute(op, inputs, [], decision)
        task.is_repeat, partial, finishes = is_repeat, decision.partial, decision.finishes
        if scope.partitioner.is_ours and (device := _only_device(scope, op)) is not None:
            task.device, finishes = device, ()
        scope.tasks.append(task)
        if self.rules.is_unknown(op) and any(
            any(type.layout) for type in (*(p.type for p in given), *decision.results)
        ):
            self.gathered_ops.append(op)
        results = []
        for index, (value, output, result) in enumerate(zip(op.results, decision.outputs, decision.results)):
            if task.device is not None:  # the other devices make zeros
                combiner = combiner_for(ADD, value.type.element) if value.type.is_tensor else None
                partial = Partial(scope.partitioner.free_axes, combiner) if combiner else None
            task.outputs.append(piece := Piece(value, output, partial))
            if partial and not is_repeat:
                scope.unsummed[value] = piece
            elif output is not result and scope.partitioner.is_ours:
                scope.copies.setdefault(value, {})[output] = piece
            results.append(self.move(scope, op, piece, result, finishes[index] if finishes else None))
        return results

    def move(self, scope: Scope, op: Op, piece: Piece, type: LocalType, route: Route | None = None) -> Piece:
        if piece.type is type and not piece.partial:
            return piece
        partitioner = scope.partitioner
        route = route or partitioner.route(piece.type, piece.partial, type)
        if partitioner.is_ours and len(route.moves) > 1:
            # Each move is a task of its own, and what it leaves may serve another user.
            *legs, route = legs_of(route)
            for leg in legs:
                piece = self._leg(scope, op, piece, leg)
        scope.tasks.append(Reshard(op, piece, moved := Piece(piece.value, type), route))
        return moved

    def _leg(self, scope: Scope, op: Op, piece: Piece, leg: Route) -> Piece:
        (move,), partial = leg.moves, piece.partial
        type, copies = (
            scope.partitioner.local_type(piece.type.type, move.layout),
            scope.copies.setdefault(piece.value, {}),
        )
        if partial and move.kind in (CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER):
            partial = partial._replace(axes=left) if (left := without_axes(partial.axes, move.axes)) else None
        if partial or type not in copies:
            scope.tasks.append(Reshard(op, piece, moved := Piece(piece.value, type, partial), leg))
            if partial:
                return moved
            copies[type] = moved
        return copies[type]

    def routed(self, scope: Scope, user: Op) -> list[Piece]:
        """The operands, each at the end of the route that the plan gives it."""
        given = []
        for index, value in enumerate(user.operands):
            piece, homes = self.pieces[value], []
            for block, sharding in self.plan.routes.get((user, index), ()):
                home = scope
                while home.outer and (home.block is not block or home.outer.block is block):
                    home = home.outer
                homes.append((home, home.local_type(value.type, sharding)))
            made = max((at for at, (home, type) in enumerate(homes) if type in home.copies.get(value, ())), default=0)
            for home, type in homes[made:]:
                known, piece = len(home.tasks), self.fetch(home, user, value, piece, type)
                for task in home.tasks[known:]:
                    if isinstance(task, Reshard):
                        task.is_planned = True
            given.append(piece)
        return given

    def whole(self, scope: Scope, user: Op, value: Value) -> Piece:
        return self.fetch(scope, user, value, self.pieces[value], scope.local_type(value.type, None))

    def fetch(self, scope: Scope, user: Op, value: Value, piece: Piece, type: LocalType) -> Piece:
        """The value in that layout. XLA goes on from `piece`, and we from whatever is nearest."""
        if piece.type is type:
            return piece
        partitioner = scope.partitioner
        while partitioner.is_ours and scope.repeats and scope.outer and type.local_bytes <= self.spare_bytes:
            if value in scope.invariants:
                value = scope.invariants[value]
            elif value.block is scope.block:
                break
            scope, piece = scope.outer, self.pieces[value]
        held = {self.pieces[value].type: self.pieces[value]} | scope.copies_of(value)
        if type in held:
            return held[type]
        source = piece
        route = partitioner.route(piece.type, None, type)
        if partitioner.is_ours and route.collectives:
            options = [(each, partitioner.route(each.type, None, type)) for each in (piece, *held.values())]
            source, route = min(options, key=lambda o: route_seconds(o[1], partitioner.mesh, partitioner.prices))
        if value.op and len(value.op.results) == 1 and self._is_worth_repeating(scope, value.op, route):
            copy = self._repeat(scope, value.op, type)
        else:
            copy = self._shortcut(scope, user, value, type, route) or self.move(scope, user, source, type, route)
        return scope.copies.setdefault(value, {}).setdefault(type, copy)

    def _shortcut(self, scope: Scope, user: Op, value: Value, type: LocalType, route: Route) -> Piece | None:
        """A value's only user may as well have it summed straight into the layout that it needs."""
        partitioner, unsummed = scope.partitioner, scope.unsummed.get(value)
        if not (unsummed and len(value.uses) == 1):
            return None
        if not (partitioner.is_ours or (partitioner.profile.scatters_late and is_scattered(unsummed, type))):
            return None
        planned, direct = (
            partitioner.route(unsummed.type, unsummed.partial, t) for t in (self.pieces[value].type, type)
        )
        summing, onward, seconds = (
            route_seconds(r, partitioner.mesh, partitioner.prices) for r in (planned, route, direct)
        )
        return self.move(scope, user, unsummed, type, direct) if seconds < summing + onward else None

    def _is_worth_repeating(self, scope: Scope, op: Op, route: Route) -> bool:
        if route.collectives and is_widening(op) and scope.partitioner.profile.gathers_narrow:
            return scope.partitioner.is_ours or op.block is scope.block
        return scope.partitioner.is_ours and self._is_made_anywhere(op.results[0])

    def _is_made_anywhere(self, value: Value, depth: int = _DEEPEST_REPEAT) -> bool:
        """Whether each device can make its own part in any layout, from next to nothing."""
        op = value.op
        if not value.type.rank:
            return True
        if op is None or not op.signature.may_be_constant or op.name in (ops.RESHARD, ops.SLICE) or not depth:
            return False
        if value not in self._is_free:
            is_spread = (
                op.name == ops.BROADCAST and op.operands[0].type.byte_size * _SMALL_SOURCE <= value.type.byte_size
            )
            self._is_free[value] = is_spread or all(self._is_made_anywhere(each, depth - 1) for each in op.operands)
        return self._is_free[value]

    def _repeat(self, scope: Scope, op: Op, type: LocalType) -> Piece:
        partitioner, given = scope.partitioner, [self.pieces[value] for value in op.operands]
        site, types = self._site(scope, op), [*(piece.type for piece in given), type]
        if is_widening(op):
            types[0] = partitioner.local_type(types[0].type, type.layout)
        if (key := (op.signature, *types, "repeat")) not in partitioner.decisions:
            sources = [[] if self._is_made_anywhere(value) else [t.layout] for value, t in zip(op.operands, types)]
            partitioner.decisions[key] = partitioner.decide(site, types, sources)
        return self._run(scope, op, partitioner.decisions[key], op.operands, given, is_repeat=True)[0]

    def _put_off_sum(self, scope: Scope, op: Op) -> None:
        """Runs the op on partial values as well. Of the two versions, only the one that ends up used is kept."""
        terms = {
            index: piece
            for index, value in enumerate(op.operands)
            if (piece := scope.unsummed.get(value)) and len(value.uses) == 1 and piece.partial
            if piece.partial.combiner == ADD and self._may_put_off(scope, piece)
        }
        if not terms:
            return
        index, term = next(iter(terms.items()))
        if op.name == CONVERT and not scope.partitioner.is_ours and term.type is not self.pieces[term.value].type:
            return  # XLA moves only an all-reduce past a conversion
        position, is_addition = scope.accumulations.get(op), op.name in ADDITIONS
        is_carried = is_addition and len(terms) == 1
        if is_carried:
            if position is None or not self._may_carry(scope, term, op.results[0]):
                return
            terms[1 - index] = Piece(scope.block.arguments[position], term.type, term.partial)
        if is_addition and any((each.type, each.partial) != (term.type, term.partial) for each in terms.values()):
            return
        if not is_addition and (len(terms) > 1 or not is_linear_in(op, index)):
            return
        partitioner, site = scope.partitioner, self._site(scope, op)
        if (key := (op.signature, term.type, "partial")) not in partitioner.decisions:
            if not (strategy := following(site, [term.type.layout], partitioner.mesh)) or strategy.partial:
                return
            types = [
                partitioner.local_type(v.type, each) for v, each in zip((*op.operands, *op.results), strategy.layouts)
            ]
            partitioner.decisions[key] = partitioner.decision(site, strategy, types)
        decision = partitioner.decisions[key]
        inputs = [
            terms.get(at) or self._scale(scope, op, value, route[-1])
            for at, (value, route) in enumerate(zip(op.operands, decision.inputs))
        ]
        (result,) = op.results
        scope.unsummed[result] = output = Piece(result, decision.outputs[0], term.partial)
        scope.tasks.append(Compute(op, inputs, [output], decision))
        if is_addition:
            self.pieces[result] = self.move(scope, op, output, self.pieces[result].type)
            if is_carried and position is not None:
                scope.carried[position] = (terms[1 - index], output)

    def _scale(self, scope: Scope, op: Op, value: Value, type: LocalType) -> Piece:
        """A constant, which XLA too makes in whatever layout is needed."""
        piece = self.pieces[value]
        if scope.partitioner.is_ours:
            return self.fetch(scope, op, value, piece, type)
        return self.move(scope, op, piece, type, Route(()))

    def _may_put_off(self, scope: Scope, piece: Piece) -> bool:
        partitioner = scope.partitioner
        if partitioner.is_ours or _is_unreduced(piece.value):
            return True
        if not partitioner.profile.merges_sums:
            return False
        return len(partitioner.route(piece.type, piece.partial, self.pieces[piece.value].type).collectives) == 1

    def _may_carry(self, scope: Scope, term: Piece, result: Value) -> bool:
        is_same_size = term.type is self.pieces[result].type
        if scope.partitioner.is_ours:
            return is_same_size or term.type.local_bytes <= self.spare_bytes
        return is_same_size and (scope.partitioner.profile.carries_sums or _is_unreduced(result))


def _is_unreduced(value: Value) -> bool:
    return bool(value.sharding and value.sharding.unreduced)


def _captured(op: Op) -> list[Value]:
    """The values from outside that its regions use."""
    inner = [each for region in op.regions for each in region.walk()]
    blocks = {each.block for each in inner}
    return list(dict.fromkeys(value for each in inner for value in each.operands if value.block not in blocks))


def _only_device(scope: Scope, op: Op) -> int | None:
    """For a callback, or for random numbers without a key, on which the devices would disagree."""
    mesh = scope.partitioner.mesh
    if mesh.device_count == 1 or scope.partitioner.free_axes != mesh.axes:
        return None
    meshes = [result.sharding.mesh for result in op.results if result.sharding]
    if not op.results and SHARDING in op.signature.attributes:
        return 0  # such an op can only be naming one device
    named = [each.device_ids[0] for each in meshes if each.is_single_device]
    return named[0] if named else 0 if op.name == "stablehlo.rng" else None
