"""Puts together the account of one value."""

from collections import defaultdict

from shardfold.dialect import ops
from shardfold.dialect.axes import Axis, is_prefix
from shardfold.dialect.sharding import Sharding
from shardfold.passes.explain.findings import Account, Chain, Conflict, Hop, Party, Tensor
from shardfold.passes.explain.history import Arrival, History, Trail, dim_holding
from shardfold.passes.explain.refusals import Obstacle, Refusal, RefusalFinder
from shardfold.passes.explain.verdicts import label_of, verdict_on
from shardfold.passes.graph.naming import ValueNames, original_of, source_of
from shardfold.passes.graph.nodes import Argument, ManualComputation, Op, Value


def sharding_text(sharding: Sharding | None) -> str:
    return str(sharding.closed()) if sharding and (sharding.unreduced or not sharding.is_empty) else "replicated"


def definition_of(value: Value) -> str:
    value = original_of(value)
    if value.op:
        return label_of(value.op)
    if not isinstance(value, Argument):
        return "result"
    return f"argument of {owner.name}" if isinstance(owner := value.block.owner, Op) else "argument"


class Accountant:
    def __init__(self, history: History, names: ValueNames, annotated: set[str]) -> None:
        """`annotated` names the values that had a sharding before the import steps spread some."""
        self._history, self._names, self._annotated = history, names, annotated
        self._finder = RefusalFinder(history)

    def account_of(self, value: Value, alike: int) -> Account:
        history = self._history
        sharding = history.holder(value).sharding
        chains: list[Chain] = []
        # By what they mean for the value, each with the nearest first.
        refusals: dict[str, list[Refusal]] = defaultdict(list)
        name = self._names.of(value)
        for dim in range(value.type.rank):
            own = sharding.layout[dim] if sharding and sharding.dims else ()
            for refusal in self._finder.around(value, dim):
                is_own = history.holder(refusal.value) is history.holder(value)
                if is_own or (refusal.axis not in own and is_prefix(own, refusal.kept)):
                    refusals[f"{refusal.axis} is not on dimension {dim} of {name}"].append(refusal)
        for dim, axes in enumerate(sharding.layout if sharding else ()):
            for axis in axes:
                trail = history.trail(value, axis)
                chains.append(Chain(str(axis), dim, self._hops(trail, value)))
                refusals[f"{axis} is on dimension {dim} of {name}"] = self._defeated_along(trail)
                if lack := self._finder.upstream(value, dim, axis):
                    lacking = f"{self._names.of(lack.value)} lacks {axis} on dimension {lack.dim}"
                    causes = [each for each in self._finder.around(lack.value, lack.dim) if each.axis == axis]
                    refusals[f"{lacking}, and its data is resharded on the way to {name}"] = causes
        conflicts = self._choose(refusals)
        notes = [] if chains or conflicts else [_why_nothing_came(value, history)]
        tensor = self._tensor(value)
        return Account(tensor, definition_of(value), sharding_text(sharding), (*chains,), conflicts, (*notes,), alike)

    def _defeated_along(self, trail: Trail) -> list[Refusal]:
        return [
            refusal
            for arrival in reversed(trail.arrivals)
            for refusal in self._finder.at(arrival.op.slots[arrival.target])
            if refusal.obstacle is Obstacle.RIVAL and refusal.rival and refusal.rival[1].overlaps(trail.axis)
        ]

    def _choose(self, refusals: dict[str, list[Refusal]]) -> tuple[Conflict, ...]:
        """One conflict recurs wherever the two shardings meet. The first is its cause, and the nearest its effect."""
        chosen: dict[tuple[Value, int, Axis], tuple[int, Conflict]] = {}
        for consequence, found in refusals.items():
            places: dict[tuple[Value, int, Axis], list[Refusal]] = defaultdict(list)
            for refusal in found:
                places[self._history.holder(refusal.value), refusal.dim, refusal.axis].append(refusal)
            # Of the ops at which one value refused one axis, that which settled it.
            settled = {place: min(each, key=self._order) for place, each in places.items()}
            contested = [place for place in settled if self._finder.winning_arrival(settled[place])]
            shown = {*list(settled)[:1], *sorted(contested, key=lambda place: self._order(settled[place]))[:1]}
            similar = len(settled.keys() - shown - chosen.keys())
            for place in sorted(shown - chosen.keys(), key=lambda place: self._order(settled[place]), reverse=True):
                chosen[place] = self._order(settled[place])[0], self._conflict(settled[place], consequence, similar)
                similar = 0
        return tuple(conflict for _, conflict in sorted(chosen.values(), key=lambda entry: entry[0]))

    def _order(self, refusal: Refusal) -> tuple[int, bool, int]:
        """A conflict happens when the later of its two parties gets there."""
        won = self._finder.winning_arrival(refusal)
        offered = self._history.arrival(refusal.op.slots[refusal.source], refusal.axis)
        time = max(arrival.time if arrival else -1 for arrival in (won, offered))
        return time, not (won and won.op is refusal.op), refusal.op.position

    def _conflict(self, refusal: Refusal, consequence: str, similar: int) -> Conflict:
        op, value = refusal.op, refusal.value
        winner, losers = None, [self._party(op.slots[refusal.source], refusal.axis, refusal.dim)]
        if refusal.rival:
            slot, axis = refusal.rival
            if refusal.obstacle is Obstacle.DISAGREEMENT:
                losers.append(self._party(op.slots[slot], axis, refusal.dim))
            else:
                won, dim = (
                    self._finder.winning_arrival(refusal),
                    dim_holding(self._history.holder(value).sharding, axis),
                )
                winner = self._party(won.op.slots[won.source] if won else value, axis, dim or 0)
        rule, reason = verdict_on(refusal, self._history)
        tensor = self._tensor(value)
        return Conflict(label_of(op), _place(op), tensor, winner, (*losers,), rule, reason, consequence, similar)

    def _party(self, value: Value, axis: Axis, dim: int) -> Party:
        return Party(str(axis), dim, self._tensor(value), self._origin(self._history.trail(value, axis)))

    def _hops(self, trail: Trail, end: Value) -> tuple[Hop, ...]:
        hops = [self._origin(trail)]

        def reach(value: Value) -> None:
            """Bridges the gap between values that share one sharding, and so need no step."""
            if (tensor := self._tensor(value)).name != hops[-1].value.name:
                how = "in one sharding group" if value in self._history.network.groups else "carried by the loop"
                hops.append(Hop(tensor, hops[-1].dim, how, tensor.source))

        for arrival in trail.arrivals:
            op, target = arrival.op, arrival.op.slots[arrival.target]
            reach(op.slots[arrival.source])
            dim = dim_holding(self._history.holder(target).sharding, trail.axis)
            source = _place(target if op.name in ops.EDGES else op)
            hops.append(Hop(self._tensor(target), dim, f"{_direction(arrival)} through {label_of(op)}", source))
        reach(end)
        return tuple(hops)

    def _origin(self, trail: Trail) -> Hop:
        value, tensor = trail.origin, self._tensor(trail.origin)
        how, source = f"annotated {definition_of(value)}", tensor.source
        if definition_of(value) == ops.CONSTRAINT:
            how = ops.CONSTRAINT
        elif tensor.name not in self._annotated:
            users = (user for user, _ in self._history.holder(value).uses)
            if user := next((u for u in users if u.name == ops.CONSTRAINT or isinstance(u, ManualComputation)), None):
                how, source = f"operand of {user.name}", _place(user)
            elif value in self._history.network.groups:
                how = "in one sharding group with an annotated value"
        return Hop(tensor, trail.dim, f"{how}, p{trail.priority}" if trail.priority else how, source)

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(self._names.of(value), self._names.argument_name(value), str(value.type), _place(value))


def _why_nothing_came(value: Value, history: History) -> str:
    if not value.type.rank:
        return "a scalar has no dimension to split"
    annotation = history.annotation(value)
    if annotation and annotation.is_closed:
        return "an annotation closes every dimension"
    return "no annotated dimension is tied to any of its dimensions"


def _direction(arrival: Arrival) -> str:
    count = arrival.stepper.behaviour.rule.operand_count
    if (arrival.source < count) == (arrival.target < count):
        return "sideways"
    return "forward" if arrival.source < count else "backward"


def _place(subject: Op | Value) -> str | None:
    place = source_of(subject.results[0] if isinstance(subject, Op) and subject.name in ops.EDGES else subject)
    return str(place) if place else None
