"""The constraints that would make XLA follow a plan at one place of a repeated block."""

from collections.abc import Iterable
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.planning.choices import Choice, Choices
from shardfold.passes.shardy.exporting.reshards import layout_of


class Pin(NamedTuple):
    block: Choice  # stands for its repeats
    operand: int | None  # None for the results
    override: Sharding | None = None  # for the result, in place of the plan's


class Spot(NamedTuple):
    """One repeat of a pin."""

    position: int  # of the op in the inlined program, which holds for every graph of the module
    number: int  # of the operand or result
    # For the value itself, if it needs one, and then the steps that serve this one use.
    own: Sharding | None
    route: tuple[Sharding, ...] = ()

    @property
    def final(self) -> Sharding | None:
        return self.route[-1] if self.route else self.own


class Pins:
    def __init__(self, choices: Choices, program: list[Op], plan: Plan) -> None:
        positions = {op: position for position, op in enumerate(program)}
        spots: dict[Pin, list[Spot]] = {}
        self.sources: dict[Pin, Pin] = {}  # for an operand's pin, that on the value's definition
        self.operands: dict[Choice, dict[Pin, None]] = {}
        for value, flow in choices.flows.items():
            if value.op in positions and flow.source.op:
                spot = Spot(positions[value.op], value.index, plan.sharding_of(value))
                spots.setdefault(Pin(flow.source.fold, None), []).append(spot)
        for delivery in choices.deliveries:
            if delivery.user in positions:
                # The ops that hand values on have a choice per operand.
                pin = Pin(
                    delivery.target.fold,
                    delivery.slot if delivery.target.op else delivery.target.inputs.index(delivery),
                )
                value = delivery.flow.value
                # Without a constraint of its own, XLA would give the value that of its use.
                own = None if delivery.flow.source.demand else plan.sharding_of(value)
                route = plan.route_of((delivery.user, delivery.index))
                spots.setdefault(pin, []).append(Spot(positions[delivery.user], delivery.index, own, route))
                self.sources[pin] = Pin(delivery.flow.source.fold, None)
                self.operands.setdefault(pin.block, {})[pin] = None
        self.spots = dict(sorted(spots.items(), key=lambda item: (item[1][0].position, item[0].operand is None)))

    def spots_of(self, pin: Pin) -> list[Spot]:
        spots = self.spots[pin._replace(override=None)]
        return [spot._replace(own=pin.override) for spot in spots] if pin.override else spots

    def apply(self, program: list[Op], chosen: Iterable[Pin]) -> None:
        """Adds the constraints to another graph of the module."""
        own: dict[Value, Sharding | None] = {}
        for pin in (chosen := list(chosen)):
            for spot in self.spots_of(pin):
                op = program[spot.position]
                own[(op.results if pin.operand is None else op.operands)[spot.number]] = spot.own
        with Edits() as edits:
            for value, sharding in own.items():
                if sharding:
                    edits.interpose(ops.CONSTRAINT, value, sharding)
            for spot in (spot for pin in chosen for spot in self.spots_of(pin)):
                for sharding in spot.route:
                    edits.reshard_operand(program[spot.position], spot.number, sharding, ops.CONSTRAINT)

    def departs(self, program: list[Op], pin: Pin) -> bool:
        """Whether a propagated graph of the module differs from the plan there."""
        for spot in self.spots.get(pin, ()):
            op = program[spot.position]
            value = (op.results if pin.operand is None else op.operands)[spot.number]
            if spot.final and layout_of(value) != spot.final.layout:
                return True
        return False
