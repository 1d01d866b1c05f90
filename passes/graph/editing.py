"""Rewiring, inserting, erasing and copying ops."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import (
    ERASED,
    IN_PLACE,
    NEW,
    REWIRED,
    Argument,
    Block,
    Call,
    ManualComputation,
    Op,
    Use,
    Value,
    new_op,
)


def replace_uses(old: Value, new: Value, where: Callable[[Op], bool] | None = None) -> None:
    """Like MLIR, moves the newest use first, which reverses their order."""
    moved, old.uses = old.uses, []
    if where:
        old.uses = [use for use in moved if not where(use[0])]
        moved = [use for use in moved if where(use[0])]
    _attach(moved[::-1], new)


def _attach(uses: list[Use], value: Value) -> None:
    value.uses += uses
    for user, index in uses:
        user.operands[index] = value
        if user.state == IN_PLACE:
            user.state = REWIRED


def prune_uses(value: Value) -> None:
    """Drops the uses that were erased or rewired."""
    value.uses = [use for use in value.uses if use[0].state != ERASED and use[0].operands[use[1]] is value]


def is_dead(op: Op) -> bool:
    """Unused, and free of side effects."""
    for result in op.results:
        if result.uses:
            return False
    return op.signature.is_removable and all(
        inner.signature.is_removable or inner.name in ops.TERMINATORS or inner.state == ERASED
        for region in op.regions
        for inner in region.walk()
    )


def with_nested(op: Op) -> list[Op]:
    """The op and those inside it that are not yet erased, in text order."""
    return [op, *(inner for region in op.regions for inner in region.walk() if inner.state != ERASED)]


def copy_op(op: Op, copies: dict[Value, Value], block: Block) -> Op:
    """A copy for `block`, which the caller places. `copies` maps values to theirs, and grows."""
    copy = new_op(op.signature, [copies.get(value, value) for value in op.operands], block, op.handle, NEW)
    copy.results = tuple([Value(value.type, copy, value.index, value.sharding) for value in op.results])
    for value in op.results:
        copies[value] = copy.results[value.index]
    if op.signature.is_landmark:
        copy.regions = tuple([Block(copy, None) for _ in op.regions])
        for region, new_region in zip(op.regions, copy.regions):
            copy_block(region, new_region, copies)
        if isinstance(op, Call) and isinstance(copy, Call):
            copy.callee = op.callee
        elif isinstance(op, ManualComputation) and isinstance(copy, ManualComputation):
            copy.in_shardings, copy.manual_axes = list(op.in_shardings), op.manual_axes
    return copy


def copy_block(block: Block, target: Block, copies: dict[Value, Value]) -> None:
    target.handle = block.handle
    target.arguments = [Argument(value.type, target, value.index, value.sharding) for value in block.arguments]
    copies.update(zip(block.arguments, target.arguments))
    target.ops = [copy_op(op, copies, target) for op in block.ops]


def _surviving(listed: list[Op]) -> list[Op]:
    return [op for op in listed if op.state != ERASED]


class Edits:
    """Collects insertions and erasures, then rebuilds each block once, which keeps a step linear."""

    def __init__(self) -> None:
        self._before: dict[Op, list[Op]] = defaultdict(list)
        self._after: dict[Op | Block, list[Op]] = defaultdict(list)
        self._moved: set[Op] = set()
        self._abandoned: set[Value] = set()  # still list uses that they have lost
        self._blocks: dict[Block, None] = {}
        self._grown: set[Block] = set()
        self._signatures: dict[tuple[object, ...], Signature] = {}

    def __enter__(self) -> "Edits":
        return self

    def __exit__(self, *error: object) -> None:
        for value in self._abandoned:
            prune_uses(value)
        anchors = {*self._before, *self._after, *self._moved}
        for block in self._blocks:
            if block in self._grown:
                self._rebuild(block, anchors)
            else:
                block.ops, block.landmarks = _surviving(block.ops), block.landmarks and _surviving(block.landmarks)

    def unary(self, name: str, operand: Value, sharding: Sharding | None, block: Block | None = None) -> Op:
        """A new reshard, constraint or edge, not yet placed."""
        key = (name, operand.type)
        signature = self._signatures.get(key) or self._signatures.setdefault(key, Signature(name, (operand.type,)))
        home = operand.block
        op = Op(signature, [operand], block or home, (operand.op or home.owner).handle, NEW)
        op.results = (Value(operand.type, op, 0, sharding),)
        return op

    def insert_before(self, anchor: Op, op: Op) -> None:
        """Directly before, so behind what was put there earlier."""
        self._before[anchor].append(op)
        self._grow(anchor.block)

    def insert_after(self, value: Value, op: Op) -> None:
        """Directly after the value's definition, so ahead of what was put there earlier."""
        op.block = value.block
        self._after[value.op or op.block].append(op)
        self._grow(op.block)

    def move_after(self, value: Value, op: Op) -> None:
        self._grow(op.block)
        self._moved.add(op)
        op.state = NEW
        self.insert_after(value, op)

    def interpose(self, name: str, value: Value, sharding: Sharding | None) -> Value:
        """Puts a new unary op right after `value`, to take over all its uses."""
        prune_uses(value)
        uses, value.uses = value.uses, []
        op = self.unary(name, value, sharding)
        self.insert_after(value, op)
        _attach(uses[::-1], op.results[0])
        return op.results[0]

    def reshard_operand(self, user: Op, index: int, sharding: Sharding, name: str = ops.RESHARD) -> None:
        op = self.unary(name, user.operands[index], sharding, user.block)
        op.handle = user.handle
        self.insert_before(user, op)
        self.rewire(user, index, op.results[0])

    def rewire(self, user: Op, index: int, value: Value) -> None:
        """The old operand goes on listing the use until the edits are applied."""
        self._abandoned.add(user.operands[index])
        _attach([(user, index)], value)

    def erase(self, op: Op) -> None:
        """Its operands go on listing it as a use, marked as erased, until the edits are applied."""
        self._blocks[op.block] = None
        for inner in with_nested(op) if op.regions else (op,):
            inner.state = ERASED
            self._abandoned.update(inner.operands)

    def drop_erased(self, erased: Iterable[Op]) -> None:
        """Takes ops out of their blocks that the caller has marked and unlinked."""
        self._blocks.update((op.block, None) for op in erased)

    def _grow(self, block: Block) -> None:
        self._blocks[block] = None
        self._grown.add(block)

    def _rebuild(self, block: Block, anchors: set[Op | Block]) -> None:
        before, after, moved = self._before, self._after, self._moved
        rebuilt: list[Op] = []

        def place(pending: list[Op]) -> None:
            # A stack, as an inserted op may itself be an anchor, to any depth.
            while pending:
                op = pending.pop()
                if op in before:
                    pending += [op, *reversed(before.pop(op))]
                    continue
                if op.state != ERASED:
                    rebuilt.append(op)
                pending += after.pop(op, ())

        place(after.pop(block, []))
        for op in block.ops:
            if op not in anchors:
                if op.state != ERASED:
                    rebuilt.append(op)
            elif op not in moved:
                place([op])
        block.ops, block.landmarks = rebuilt, None
