"""One step on one op, and the cache that makes it cheap.

A step depends only on the rule, the directions and the shardings in the slots. A model has few
distinct such inputs, so nearly every visit is a dictionary look-up, and the result is still exact.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardfold.dialect.factors import Rule
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.shardy.propagation.projection import Projection
from shardfold.passes.shardy.propagation.schedule import Sweep, Timing
from shardfold.passes.shardy.propagation.strategies import Direction, Step

State = tuple[Sharding | None, ...]
"""The sharding in each slot."""


class Effect:
    __slots__ = ("is_at_rest", "writes")

    def __init__(self, writes: list[tuple[int, Sharding]], is_at_rest: bool) -> None:
        self.writes = writes  # slot and new sharding, operands first
        self.is_at_rest = is_at_rest  # no sweep can change the state that the writes leave


_AT_REST = Effect([], True)


class Behaviour(NamedTuple):
    """All that a step depends on, apart from the sweep and the state."""

    rule: Rule
    timing: Timing | Direction  # a direction holds in every stage, whatever the use counts
    is_elementwise: bool = False
    conservative: bool = False


class TargetView(NamedTuple):
    """How the edge of a manual computation shows its stored sharding to a step, and stores a new one."""

    show: Callable[[Sharding], Sharding]
    store: Callable[[Sharding], Sharding]


class Stepper:
    """Shared by the ops that behave alike."""

    __slots__ = ("behaviour", "directions", "effects", "sweeps", "view", "waits_for_single_use")

    def __init__(self, behaviour: Behaviour, sweeps: Sequence[Sweep], view: TargetView | None = None) -> None:
        self.behaviour, self.sweeps, self.view = behaviour, sweeps, view
        timing = behaviour.timing
        self.waits_for_single_use = isinstance(timing, Timing)
        self.directions = [
            tuple(
                Direction.NONE
                if factor.blocked
                else timing.direction(sweep.stage, factor)
                if isinstance(timing, Timing)
                else timing
                for factor in behaviour.rule.factors
            )
            for sweep in sweeps
        ]
        # One cache per sweep, shared where sweeps agree; None where the op sits a sweep out.
        caches: dict[object, dict[State, Effect]] = {}
        self.effects = [
            caches.setdefault((directions, sweep.strategy), {}) if any(directions) else None
            for directions, sweep in zip(self.directions, sweeps)
        ]

    def step_for(self, state: State, sweep: int) -> Step:
        """The step that would run, with the slots projected and not yet changed."""
        rule, _, is_elementwise, conservative = self.behaviour
        if self.view and state[-1]:
            state = (*state[:-1], self.view.show(state[-1]))
        slots = [Projection(sharding, mapping, rule.factors) for sharding, mapping in zip(state, rule.mappings)]
        return Step(rule, slots, self.directions[sweep], is_elementwise, conservative)

    def effect(self, state: State, sweep: int) -> Effect:
        cache = self.effects[sweep]
        if cache is None:
            return Effect([], False)
        return cache.get(state) or cache.setdefault(state, self._compute(state, sweep))

    def _compute(self, state: State, sweep: int) -> Effect:
        mesh = common_mesh(state)
        if mesh is None:
            return _AT_REST
        step = self.step_for(state, sweep)
        if _slots_agree(step):
            return _AT_REST
        self.sweeps[sweep].strategy(step)
        writes = [
            (index, new) for index, slot in enumerate(step.slots) if slot.grew and (new := slot.new_sharding(mesh))
        ]
        if self.view and writes and writes[-1][0] == len(state) - 1:
            writes[-1] = (len(state) - 1, self.view.store(writes[-1][1]))
        return Effect(writes, bool(writes) and self._settles(state, writes, sweep))

    def _settles(self, state: State, writes: Sequence[tuple[int, Sharding]], sweep: int) -> bool:
        """Foreseeing this saves nearly every op a visit."""
        written = dict(writes)
        after = tuple([written.get(slot, sharding) for slot, sharding in enumerate(state)])
        # Operands that start alike may be one value, and then the last write would stand for them all.
        count = self.behaviour.rule.operand_count
        if len(set(zip(state[:count], after))) != len(set(state[:count])):
            return False
        return _slots_agree(self.step_for(after, sweep))


def common_mesh(state: State) -> Mesh | None:
    """The mesh on which a step works, if its slots have just one that has axes."""
    chosen = None
    for sharding in state:
        if sharding and (mesh := sharding.mesh) is not chosen and not mesh.is_empty:
            if chosen and chosen.contents != mesh.contents:
                return None
            chosen = chosen or mesh
    return chosen if chosen and chosen.axes else None


def _slots_agree(step: Step) -> bool:
    seen: dict[int, object] = {}
    for slot in step.slots:
        for factor, axes in slot.axes.items():
            if seen.setdefault(factor, axes) != axes:
                return False
    return True
