"""The constraints that would make XLA follow a plan at one place of a repeated block."""

from collections.abc import Iterable
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import Graph, Op, Value
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.planning.choices import Choice, Choices
from shardfold.passes.shardy.exporting.reshards import layout_of
from shardfold.passes.shardy.xla_view import inline_calls


class Suggestion(NamedTuple):
    """A constraint that might be advised."""

    block: Choice  # stands for its repeats
    operand: int | None  # None for the results
    override: Sharding | None = None  # for the result, in place of the plan's


class Spot(NamedTuple):
    """One repeat of a suggestion."""

    position: int  # of the op in the inlined program, which holds for every graph of the module
    number: int  # of the operand or result
    # For the value itself, if it needs one, and then the steps that serve this one use.
    own: Sharding | None
    route: tuple[Sharding, ...] = ()

    @property
    def final(self) -> Sharding | None:
        return self.route[-1] if self.route else self.own


class Suggestions:
    def __init__(self, choices: Choices, program: list[Op], plan: Plan) -> None:
        positions = {op: position for position, op in enumerate(program)}
        spots: dict[Suggestion, list[Spot]] = {}
        self.sources: dict[Suggestion, Suggestion] = {}  # for an operand's suggestion, that on the value's definition
        self.operands: dict[Choice, dict[Suggestion, None]] = {}
        for value, flow in choices.flows.items():
            if value.op in positions and flow.source.op:
                spot = Spot(positions[value.op], value.index, plan.sharding_of(value))
                spots.setdefault(Suggestion(flow.source.fold, None), []).append(spot)
        for delivery in choices.deliveries:
            if delivery.user in positions:
                # The ops that hand values on have a choice per operand.
                suggestion = Suggestion(
                    delivery.target.fold,
                    delivery.slot if delivery.target.op else delivery.target.inputs.index(delivery),
                )
                value = delivery.flow.value
                # Without a constraint of its own, XLA would give the value that of its use.
                own = None if delivery.flow.source.demand else plan.sharding_of(value)
                route = plan.route_of((delivery.user, delivery.index))
                spots.setdefault(suggestion, []).append(Spot(positions[delivery.user], delivery.index, own, route))
                self.sources[suggestion] = Suggestion(delivery.flow.source.fold, None)
                self.operands.setdefault(suggestion.block, {})[suggestion] = None
        self.spots = dict(sorted(spots.items(), key=lambda item: (item[1][0].position, item[0].operand is None)))
        # By the position of an op and the index of an operand, or None for the op itself.
        self.blocks = {
            (spot.position, None if suggestion.operand is None else spot.number): suggestion.block
            for suggestion, repeats in self.spots.items()
            for spot in repeats
        }

    def spots_of(self, suggestion: Suggestion) -> list[Spot]:
        spots = self.spots[suggestion._replace(override=None)]
        return [spot._replace(own=suggestion.override) for spot in spots] if suggestion.override else spots

    def apply(self, graph: Graph, chosen: Iterable[Suggestion]) -> list[Op]:
        """Adds the constraints to another graph of the module, as read. Returns the ops that positions refer to."""
        inline_calls(graph)
        program = graph.walk()
        own: dict[Value, Sharding | None] = {}
        for suggestion in (chosen := list(chosen)):
            for spot in self.spots_of(suggestion):
                op = program[spot.position]
                own[(op.results if suggestion.operand is None else op.operands)[spot.number]] = spot.own
        with Edits() as edits:
            for value, sharding in own.items():
                if sharding:
                    edits.interpose(ops.CONSTRAINT, value, sharding)
            for spot in (spot for suggestion in chosen for spot in self.spots_of(suggestion)):
                for sharding in spot.route:
                    edits.reshard_operand(program[spot.position], spot.number, sharding, ops.CONSTRAINT)
        return program

    def departs(self, program: list[Op], suggestion: Suggestion) -> bool:
        """Whether a propagated graph of the module differs from the plan there."""
        for spot in self.spots.get(suggestion, ()):
            op = program[spot.position]
            value = (op.results if suggestion.operand is None else op.operands)[spot.number]
            if spot.final and layout_of(value) != spot.final.layout:
                return True
        return False
