"""Finds the places where an axis was on offer and a value did not take it."""

import enum
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, Axis, is_prefix
from shardfold.dialect.factors import Rule
from shardfold.passes.explain.history import Arrival, History, dim_holding
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.shardy.propagation.stepper import State, Stepper, common_mesh
from shardfold.passes.shardy.propagation.strategies import Direction, Step

# The last sweep of a round restricts no op, so what it leaves undone is refused for good.
_LAST_SWEEP = -1


class Obstacle(enum.Enum):
    RIVAL = enum.auto()  # the value has the axis on another dimension, or another axis on this one
    DISAGREEMENT = enum.auto()  # another slot offers a different axis, which cancels both
    CLOSED = enum.auto()
    RESERVED = enum.auto()
    BLOCKED = enum.auto()
    MESHES = enum.auto()
    INDIVISIBLE = enum.auto()
    MISSING_RULE = enum.auto()


class Refusal(NamedTuple):
    """At `op`, slot `source` has an axis that slot `target` lacks."""

    op: Op
    source: int
    target: int
    dim: int  # of the target
    factor: int
    kept: Axes  # the target's axes on the factor that precede the refused one
    axis: Axis
    obstacle: Obstacle
    rival: tuple[int, Axis] | None = None  # the slot and axis in the way

    @property
    def value(self) -> Value:
        return self.op.slots[self.target]


class _Links(NamedTuple):
    """What lies across an op from one dimension of one slot."""

    refusals: list[tuple[int, int, Axes, Axis, Obstacle, tuple[int, Axis] | None]]
    alike: list[tuple[int, int]]  # slots and dimensions that have no more axes, and would pass new ones on


class RefusalFinder:
    def __init__(self, history: History) -> None:
        self._history = history
        self._links: dict[tuple[Stepper, State, int, int], _Links] = {}

    def at(self, value: Value) -> Iterator[Refusal]:
        """What the value itself refused."""
        for dim in range(value.type.rank):
            for op, slot in self._history.ties(value):
                yield from self._refusals(op, slot, dim)

    def around(self, value: Value, dim: int) -> Iterator[Refusal]:
        """What was refused by values that would have passed it on to that dimension, nearest first."""
        history = self._history
        pending = deque([(history.holder(value), dim)])
        seen = set(pending)
        while pending:
            value, dim = pending.popleft()
            is_closed = value.sharding and value.sharding.dims and value.sharding.dims[dim].closed
            for op, slot in history.ties(value):
                yield from self._refusals(op, slot, dim)
                if not is_closed and op.stepper is not history.network.idle:
                    for other, other_dim in self._links_of(op, slot, dim).alike:
                        if (node := (history.holder(op.slots[other]), other_dim)) not in seen:
                            seen.add(node)
                            pending.append(node)

    def upstream(self, value: Value, dim: int, axis: Axis) -> Refusal | None:
        """Follows the data back from a dimension that has the axis, to the nearest value that took another."""
        history = self._history
        pending = deque([(history.holder(value), dim)])
        seen = set(pending)
        while pending:
            value, dim = pending.popleft()
            for op, slot in history.ties(value):
                rule = op.stepper.behaviour.rule
                if op.stepper is history.network.idle or slot < rule.operand_count or op.name == ops.CONSTRAINT:
                    continue
                for source, source_dim in _dims_tied_to(rule, slot, dim):
                    node = (history.holder(op.slots[source]), source_dim)
                    if dim_holding(node[0].sharding, axis) != source_dim:
                        for refusal in self._refusals(op, source, source_dim):
                            if refusal.axis == axis and self.winning_arrival(refusal):
                                return refusal
                    elif node not in seen:
                        seen.add(node)
                        pending.append(node)
        return None

    def winning_arrival(self, refusal: Refusal) -> Arrival | None:
        """How the rival came, if there is one and it was not annotated."""
        if refusal.obstacle is not Obstacle.RIVAL or refusal.rival is None:
            return None
        return self._history.arrival(refusal.value, refusal.rival[1])

    def _refusals(self, op: Op, slot: int, dim: int) -> Iterator[Refusal]:
        network = self._history.network
        if op.stepper is not network.idle:
            for source, *details in self._links_of(op, slot, dim).refusals:
                yield Refusal(op, source, slot, dim, *details)  # type: ignore[arg-type]
        elif network.rules.is_unknown(op):
            yield from _stopped_by_missing_rule(op, slot, dim)

    def _links_of(self, op: Op, slot: int, dim: int) -> _Links:
        state = tuple([value.sharding for value in op.slots])
        key = (op.stepper, state, slot, dim)
        if key not in self._links:
            self._links[key] = _find_links(op.stepper.step_for(state, _LAST_SWEEP), state, slot, dim)
        return self._links[key]


def _dims_tied_to(rule: Rule, result: int, dim: int) -> Iterator[tuple[int, int]]:
    """The operands and dimensions that share a factor with a result's dimension."""
    for operand, mapping in enumerate(rule.mappings[: rule.operand_count]):
        for operand_dim, members in enumerate(mapping):
            if not set(members).isdisjoint(rule.mappings[result][dim]):
                yield operand, operand_dim


def _find_links(step: Step, state: State, target: int, dim: int) -> _Links:
    links = _Links([], [])
    for factor in step.slots[target].mapping[dim]:
        own = step.slots[target].axes[factor]
        for source, slot in enumerate(step.slots):
            if source == target or factor not in slot.axes:
                continue
            offered = slot.axes[factor]
            if is_prefix(offered, own):
                if may_leave(step, factor, source):
                    links.alike.append((source, next(d for d, members in enumerate(slot.mapping) if factor in members)))
                continue
            position = next((i for i, pair in enumerate(zip(own, offered)) if pair[0] != pair[1]), len(own))
            if found := _obstacle(step, state, source, target, factor, position):
                links.refusals.append((source, factor, own[:position], offered[position], *found))
    return links


def may_leave(step: Step, factor: int, slot: int) -> bool:
    """Whether the step takes the factor's axes from that slot."""
    needed = Direction.FORWARD if slot < step.rule.operand_count else Direction.BACKWARD
    return bool(step.directions[factor] & needed)


def _obstacle(
    step: Step, state: State, source: int, target: int, factor: int, position: int
) -> tuple[Obstacle, tuple[int, Axis] | None] | None:
    slot, offered = step.slots[target], step.slots[source].axes[factor][: position + 1]
    axis, own = offered[-1], slot.axes[factor]
    if not may_leave(step, factor, source):
        return Obstacle.BLOCKED, None
    if common_mesh(state) is None:
        return Obstacle.MESHES, None
    if slot.sharding and any(slot.sharding.dims[d].closed for d, each in enumerate(slot.mapping) if factor in each):
        return Obstacle.CLOSED, None
    if axis.clipped(slot.reserved) != axis:
        return Obstacle.RESERVED, None
    if position < len(own) and not own[position].is_prefix_of(axis):
        return Obstacle.RIVAL, (target, own[position])
    for used in slot.used_by_others(factor):
        if axis.clipped([used]) != axis:
            return Obstacle.RIVAL, (target, used)
    for other, rival in enumerate(step.slots):
        axes = rival.axes.get(factor, ())[: position + 1]
        if not is_prefix(axes, offered) and not is_prefix(offered, axes):
            return Obstacle.DISAGREEMENT, (other, next(one for one, two in zip(axes, offered) if one != two))
    if any(factor in members and len(members) > 1 for members in slot.mapping):
        return Obstacle.INDIVISIBLE, None
    # What is left is an operand that waits for its elementwise result, whose own refusal is the cause.
    return None


def _stopped_by_missing_rule(op: Op, target: int, dim: int) -> Iterator[Refusal]:
    """Without a rule, a dimension of the same size on the other side is the best guess at what belongs together."""
    value, count = op.slots[target], len(op.operands)
    for source in range(count, len(op.slots)) if target < count else range(count):
        other = op.slots[source]
        for other_dim, axes in enumerate(other.sharding.layout if other.sharding else ()):
            corresponds = other_dim == dim or other.type.shape != value.type.shape
            fits = corresponds and other.type.shape[other_dim] == value.type.shape[dim]
            if fits and axes and dim_holding(value.sharding, axes[0]) != dim:
                yield Refusal(op, source, target, dim, -1, (), axes[0], Obstacle.MISSING_RULE)
