"""The worklist. The outcome is no unique fixed point, so the order of steps here is exactly Shardy's.

A sweep takes the ops in text order. An op that has had its turn and is woken by a write goes on a
stack, and runs before the sweep moves on; one that has not keeps its place. Unlike Shardy, a sweep
skips the ops that are known to be at rest.
"""

from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.editing import Edits, is_dead, prune_uses, with_nested
from shardfold.passes.graph.nodes import ERASED, Op, Value, fill_gaps
from shardfold.passes.shardy.propagation.network import Network
from shardfold.passes.shardy.propagation.observer import Observer
from shardfold.passes.shardy.propagation.schedule import SINGLE_USE_STAGE
from shardfold.passes.shardy.propagation.stepper import State, Stepper

_SHORT_USE_LIST = 128


class Driver:
    def __init__(self, network: Network, observers: Sequence[Observer] = ()) -> None:
        self.network = network
        self.observers = list(observers)
        self.restless = bytearray(len(network.ops))  # by position: a step might do something
        self.stack: list[Op] = []
        self.cursor = -1  # ops up to this position have had their turn
        self.erased: list[Op] = []
        self.lost_uses: dict[Value, int] = {}  # erased, but still listed
        for op in network.dead_ops:
            self.restless[op.position] = True

    def run_round(self) -> None:
        body_ops, all_ops = self.network.body_op_count, len(self.network.ops)
        for sweep in range(len(self.network.sweeps)):
            self._sweep(sweep, body_ops, all_ops, may_stack=False)
            self._sweep(sweep, 0, body_ops, may_stack=True)
            self._sweep(sweep, body_ops, all_ops, may_stack=False)

    def rest_stalled_ops(self) -> None:
        """Spares later rounds the ops whose conflicts no sweep can resolve."""
        position = -1
        while (position := self.restless.find(True, position + 1)) >= 0:
            op = self.network.ops[position]
            state = tuple([value.sharding for value in op.slots])
            sweeps = range(len(self.network.sweeps))
            if op.stepper is not self.network.dead and not any(op.stepper.effect(state, i).writes for i in sweeps):
                self.restless[position] = False

    def finish(self) -> None:
        for value in self.lost_uses:
            prune_uses(value)
        with Edits() as edits:
            edits.drop_erased(self.erased)

    def _sweep(self, sweep: int, start: int, stop: int, *, may_stack: bool) -> None:
        restless, stack, turn = self.restless, self.stack, start
        single_use_only = self.network.sweeps[sweep].stage == SINGLE_USE_STAGE
        while turn < stop and (restless[turn] or (turn := restless.find(1, turn, stop)) >= 0):
            if may_stack:
                self.cursor = turn
            self._visit(self.network.ops[turn], sweep, single_use_only)
            while stack:
                op = stack.pop()
                op.is_stacked = False
                self._visit(op, sweep, single_use_only)
            turn += 1
        self.cursor = -1

    def _visit(self, op: Op, sweep: int, single_use_only: bool) -> None:
        network, slots = self.network, op.slots
        stepper: Stepper = op.stepper
        effects = stepper.effects[sweep]
        if effects is None:
            if stepper is network.idle:
                self.restless[op.position] = 0
            elif stepper is network.dead:
                self._erase(op)
            return
        state: State
        if len(slots) == 3:
            state = (slots[0].sharding, slots[1].sharding, slots[2].sharding)
        elif len(slots) == 2:
            state = (slots[0].sharding, slots[1].sharding)
        else:
            state = tuple([value.sharding for value in slots])
        effect = effects.get(state)
        if effect is None:
            effect = stepper.effect(state, sweep)
        is_at_rest = effect.is_at_rest
        if effect.writes:
            if single_use_only and stepper.waits_for_single_use and _shares_an_operand(op):
                return
            for observer in self.observers:
                observer.step(op, sweep, state)
            op.is_stacked = True  # an op is not woken by its own writes
            for slot, sharding in effect.writes:
                if slots[slot] in network.special:
                    is_at_rest = False
                    self._write_special(slots[slot], sharding)
                else:
                    self._write_plain(slots[slot], sharding, op)
            op.is_stacked = False
        if is_at_rest:
            self.restless[op.position] = 0

    def _write_plain(self, value: Value, sharding: Sharding, writer: Op) -> None:
        """All that `assign` would do for a value without ties."""
        value.sharding = sharding
        definer, uses = value.op, value.uses
        if definer is not None and definer is not writer and definer.stepper is not self.network.idle:
            self._wake_one(definer)
        for user, _ in reversed(uses):
            if user is not writer:
                self._wake_one(user)

    def _write_special(self, value: Value, sharding: Sharding) -> None:
        homes = self.network.homes
        home = homes.get(value, value)
        if home is None:
            return
        self.assign(home, sharding)
        for member in self.network.groups.get(home, ()):
            if member is not home and (other := homes.get(member, member)):
                self.assign(other, sharding)

    def assign(self, home: Value, sharding: Sharding) -> None:
        """Sets a sharding, and wakes every op that reads it."""
        network = self.network
        was_bare, home.sharding = home.sharding is None, sharding
        if was_bare and home.op and len(home.op.results) > 1:
            fill_gaps(home.op.results)
            for sibling in home.op.results:
                for mirror in network.mirrors.get(sibling, ()):
                    mirror.sharding = sibling.sharding
        for mirror in network.mirrors.get(home, ()):
            mirror.sharding = sharding
            if home.op and home.op.name in ops.EDGES:
                self._wake_users(mirror)
            else:  # without edges, Shardy leaves the loop's body for the next sweep
                for user, _ in mirror.uses:
                    self.restless[user.position] = True
        if definer := home.op or network.result_ops.get(home):
            self._wake([definer])
        self._wake_users(home)

    def _wake_users(self, value: Value) -> None:
        routes, late_routes = self.network.routes, self.network.late_routes
        for use in reversed(value.uses):
            self._wake(routes.get(use) or [use[0]])
            for op in late_routes.get(use, ()):
                self.restless[op.position] = True

    def _wake(self, woken: list[Op]) -> None:
        """Each op is followed by those that enclose it."""
        for op in woken:
            self._wake_one(op)
            while isinstance(owner := op.block.owner, Op):
                self._wake_one(op := owner)

    def _wake_one(self, op: Op) -> None:
        self.restless[op.position] = 1
        if op.position <= self.cursor and not op.is_stacked:
            op.is_stacked = True
            self.stack.append(op)

    def _erase(self, dead: Op) -> None:
        """A dead op gets no step, and may leave its producers dead in turn."""
        self.erased.append(dead)
        for op in reversed(with_nested(dead)):
            op.state, op.stepper = ERASED, self.network.idle
            for operand in op.operands:
                self._lose_use(operand)
            for operand in op.operands:
                definer = operand.op
                if definer and definer.state != ERASED and _has_one_user_at_most(operand):
                    self._wake([definer])
                    if is_dead(definer):
                        definer.stepper = self.network.dead

    def _lose_use(self, value: Value) -> None:
        """A long list is pruned only once it is half stale. Until then its value has many uses either way."""
        lost = self.lost_uses[value] = self.lost_uses.get(value, 0) + 1
        if len(value.uses) <= max(2 * lost, _SHORT_USE_LIST):
            prune_uses(value)
            del self.lost_uses[value]


def _shares_an_operand(op: Op) -> bool:
    for operand in op.operands:  # noqa: SIM110 (a generator is several times slower)
        if len(operand.uses) != 1 and operand.type.rank:
            return True
    return False


def _has_one_user_at_most(value: Value) -> bool:
    return all(user is value.uses[0][0] for user, _ in value.uses)
