"""Traces collectives back to the op at which an axis was put on the wrong dimension.

A *spread* is a set of values that have one axis on the same dimension, as far as ops hand it on. It has a *root* if
some op made one of its values although an operand had the axis elsewhere. Most such conflicts end well: with FSDP,
every weight gives way to the batch. So a spread is blamed only if it makes large tensors move, by more than it saves
where it makes small ones move. This reads the final shardings, and so needs no record of propagation.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.factors import Kind
from shardfold.passes.cost.timing.transfers import Cause, Transfer
from shardfold.passes.graph.nodes import Call, Function, Graph, Op, Value
from shardfold.passes.partitioning.context import GATHER
from shardfold.passes.report.program_view import ProgramView
from shardfold.passes.shardy.exporting.reshards import layout_of


class LostAxis(NamedTuple):
    op: Op
    axis: str
    loser: Value  # an operand that has the axis elsewhere than the result
    winner: Value | None  # an operand that has it as the result does; None if the result got it from its users
    result: Value


@dataclass(eq=False)
class _Spread:
    root: LostAxis
    caused_bytes: float = 0
    saved_bytes: float = 0


def blame_conflicts(view: ProgramView) -> dict[LostAxis, list[Transfer]]:
    """The conflicts that cost something, with the transfers that follow from each. None is counted twice."""
    by_axis: dict[str, list[Transfer]] = defaultdict(list)
    for transfer in view.total.transfers:
        if transfer.cause != Cause.WRITTEN:
            for name in dict.fromkeys(axis.name for axis in transfer.collective.axes):
                by_axis[name].append(transfer)
    ties = _ties(view.graph)
    causes: dict[int, LostAxis] = {}  # by identity, as two transfers can be equal
    for axis, transfers in by_axis.items():
        for transfer, conflict in _blame_along(view, ties, axis, transfers):
            causes.setdefault(id(transfer), conflict)
    blamed: dict[LostAxis, list[Transfer]] = defaultdict(list)
    for transfer in view.total.transfers:
        if cause := causes.get(id(transfer)):
            blamed[cause].append(transfer)
    return blamed


def _blame_along(
    view: ProgramView, ties: dict[Value, list[Value]], axis: str, transfers: list[Transfer]
) -> Iterator[tuple[Transfer, LostAxis]]:
    dear = [transfer for transfer in transfers if not _moves_the_lesser(transfer)]
    if not dear:
        return
    # An operand that loses an axis has to move, so every conflict is at the op of some transfer.
    conflicts = {op: found for op in dict.fromkeys(t.op for t in transfers) if (found := _conflict_at(view, op, axis))}
    spreads: list[_Spread] = []
    spread_of: dict[Value, _Spread] = {}
    for conflict in sorted(conflicts.values(), key=lambda conflict: conflict.winner is None):
        if conflict.result not in spread_of:
            spreads.append(_Spread(conflict))
            spread_of.update(dict.fromkeys(_spread_from(view, ties, conflict.result, axis), spreads[-1]))
    for transfer in transfers:
        won = conflicts.get(transfer.op)
        if won and won.loser is transfer.value and _moves_the_lesser(transfer):
            # Had it lost, the winner would have moved in the loser's place.
            ratio = (won.winner or won.result).type.byte_size / won.loser.type.byte_size
            spread_of[won.result].saved_bytes += transfer.sent_bytes * ratio
    suspects = [{spread_of[value] for value in _involved(transfer) if value in spread_of} for transfer in dear]
    for transfer, touched in zip(dear, suspects):
        for spread in touched:
            spread.caused_bytes += transfer.sent_bytes
    # Where two spreads meet, the one with the earlier root takes the blame.
    guilty = {spread: rank for rank, spread in enumerate(spreads) if spread.caused_bytes > spread.saved_bytes}
    for transfer, touched in zip(dear, suspects):
        earliest = min(touched & guilty.keys(), key=guilty.__getitem__, default=None)
        if cause := earliest.root if earliest else conflicts.get(transfer.op):
            yield transfer, cause


def _conflict_at(view: ProgramView, op: Op, axis: str) -> LostAxis | None:
    """A constraint is no conflict: the user asked for it."""
    rule = None if op.name in ops.MARKERS or not op.results else view.rule(op)
    if rule is None:
        return None
    held = view.factors_with(op, axis)
    if not (kept := held[len(op.operands)]):
        return None
    winner = next((operand for operand, factors in zip(op.operands, held) if factors & kept), None)
    for operand, factors in zip(op.operands, held):
        # With no rival, an axis that leaves a summed or gathered dimension has lost to nobody.
        is_contested = winner or all(rule.factors[factor].kind == Kind.PASS_THROUGH for factor in factors)
        if factors and not factors & kept and is_contested:
            return LostAxis(op, axis, operand, winner, op.results[0])
    return None


def _spread_from(view: ProgramView, ties: dict[Value, list[Value]], start: Value, axis: str) -> set[Value]:
    """Stops at the program's arguments, whose shardings are given and not handed on."""
    spread, pending = {start}, [start]
    held_at: dict[Op, tuple[frozenset[int], ...]] = {}
    while pending:
        value = pending.pop()
        reached = [tied for tied in ties.get(value, ()) if _dims_with(tied, axis) == _dims_with(value, axis)]
        slots = [*value.uses, (value.op, len(value.op.operands) + value.index)] if value.op else value.uses
        for op, slot in slots:
            if op not in held_at:
                held_at[op] = view.factors_with(op, axis)
            if held := held_at[op]:
                own = held[slot]
                reached += [other for other, factors in zip((*op.operands, *op.results), held) if factors & own]
        for other in reached:
            if other not in spread and (other.op or (other in ties and not _is_input(other))):
                spread.add(other)
                pending.append(other)
    return spread


def _dims_with(value: Value, name: str) -> list[int]:
    return [dim for dim, axes in enumerate(layout_of(value)) if any(axis.name == name for axis in axes)]


def _ties(graph: Graph) -> dict[Value, list[Value]]:
    """The values that stand for each other across the edge of a region or call."""
    ties: dict[Value, list[Value]] = defaultdict(list)
    for op in graph.landmarks(ops.CALL, *ops.EDGE_OWNERS):
        blocks = [op.callee.body] if isinstance(op, Call) else op.regions
        pairs = [*zip(op.operands, op.results)] if op.name in (ops.WHILE, ops.OPTIMIZATION_BARRIER) else []
        for block in blocks:
            pairs += zip(op.operands, block.arguments)
            if block.ops and not (op.name == ops.WHILE and block is blocks[0]):
                pairs += zip(block.returned, op.results)
        for one, other in pairs:
            ties[one].append(other)
            ties[other].append(one)
    return ties


def _is_input(value: Value) -> bool:
    return value.op is None and isinstance(owner := value.block.owner, Function) and owner.is_public


def _involved(transfer: Transfer) -> list[Value]:
    """The operands of a loop, call or return have nothing to do with each other."""
    op = transfer.op
    is_bundle = op.name in ops.EDGE_OWNERS or op.name in ops.TERMINATORS or isinstance(op, Call)
    return [transfer.value] if is_bundle else [*op.operands, *op.results]


def _moves_the_lesser(transfer: Transfer) -> bool:
    """Whether the op has rival operands, and its other tensors would have been dearer to move."""
    op, size = transfer.op, transfer.value.type.element_count
    others = [value for value in _involved(transfer) if value is not transfer.value and value.type.rank]
    if len(others) < 2:
        return False
    # Indices are always small, and moving them is no alternative.
    indices = op.operands[len(op.results)] if op.name in (ops.SCATTER, GATHER) else None
    return all(size < value.type.element_count for value in others if value is not indices)
