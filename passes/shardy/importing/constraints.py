"""Applies closed sharding constraints to their inputs, ahead of propagation."""

from collections.abc import Iterator

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.edges import home_of
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.nodes import Block, Graph, ManualComputation, Op, Value, fill_gaps


def apply_constraints(graph: Graph) -> None:
    with Edits() as edits:
        applier = _Applier(edits)
        for function in graph.functions:
            for op in list(_constrainers_in(function.body)):
                if isinstance(op, ManualComputation):
                    for index, sharding in enumerate(op.in_shardings):
                        applier.apply(op.operands[index], sharding, op)
                else:
                    applier.reroute_past_chain(op)
                    assert op.results[0].sharding is not None
                    applier.apply(op.operands[0], op.results[0].sharding, op)


def _constrainers_in(block: Block) -> Iterator[Op]:
    """In text order, but a manual computation comes after its body."""
    open_computations: list[Op] = []
    for op in block.walk_landmarks():
        if op.signature.name in (ops.CONSTRAINT, ops.MANUAL_COMPUTATION):
            while open_computations and open_computations[-1] not in op.ancestors():
                yield open_computations.pop()
            if isinstance(op, ManualComputation):
                open_computations.append(op)
            else:
                yield op
    yield from reversed(open_computations)


def _demands_on(value: Value) -> Iterator[tuple[Op, Sharding | None]]:
    for user, index in value.uses:
        if isinstance(user, ManualComputation):
            yield user, user.in_shardings[index]
        elif user.signature.name == ops.CONSTRAINT:
            yield user, user.results[0].sharding


def _is_unconstrained(value: Value) -> bool:
    home = home_of(value)
    return not (home and home.sharding) or (home.sharding.is_uninformative and not home.sharding.has_priorities)


class _Applier:
    def __init__(self, edits: Edits) -> None:
        self.edits = edits
        self.numbered_blocks: set[Block] = set()
        self.positions: dict[Op, float] = {}
        # Remembered, so that a value with many users is searched once.
        self.contested: set[Value] = set()
        self.constrained_twice: set[Value] = set()

    def reroute_past_chain(self, first: Op) -> None:
        """After a chain of constraints, later uses of its input are meant to see the chain's end."""
        source = first.operands[0]
        last = first
        if (source.op and source.op.name == ops.CONSTRAINT) or not _is_unconstrained(source):
            return
        if source in self.constrained_twice:
            return
        while len(uses := last.results[0].uses) == 1 and uses[0][0].name == ops.CONSTRAINT:
            last = uses[0][0]
        if last is first or any(_demands_on(last.results[0])):
            return
        if any(user is not first for user, _ in _demands_on(source)):
            self.constrained_twice.add(source)
            return

        def follows(user: Op) -> bool:
            if user is first or user.block is not last.block or user.name == ops.RETURN:
                return False
            return self.position_of(user) > self.position_of(last)

        replace_uses(source, last.results[0], follows)

    def apply(self, value: Value, sharding: Sharding, constrainer: Op) -> None:
        if not sharding.is_closed or not _is_unconstrained(value) or value in self.contested:
            return
        if any(other is not sharding for _, other in _demands_on(value)):
            self.contested.add(value)
            return
        home = home_of(value)
        if home is value and not (value.op and value.op.name in ops.EDGES):
            was_bare, value.sharding = value.sharding is None, sharding
            if value.op and was_bare:
                fill_gaps(value.op.results)
        elif home is not None:
            # An edge's sharding is shared with other targets, so the constraint goes in front of all uses instead.
            if isinstance(constrainer, ManualComputation):
                constrainer = self.edits.unary(ops.CONSTRAINT, value, sharding)
                self.edits.insert_after(value, constrainer)
            else:
                self.edits.move_after(value, constrainer)
            self.positions[constrainer] = (self.position_of(value.op) if value.op else -1) + 0.5
            replace_uses(value, constrainer.results[0], lambda user: user is not constrainer)

    def position_of(self, op: Op) -> float:
        if op.block not in self.numbered_blocks:
            self.numbered_blocks.add(op.block)
            for position, other in enumerate(op.block.ops):
                self.positions.setdefault(other, position)
        return self.positions[op]
