"""Propagates in a graph, and accounts for the values that were asked about."""

from collections import defaultdict
from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.explain.accounts import Accountant, definition_of, sharding_text
from shardfold.passes.explain.findings import Account
from shardfold.passes.explain.history import History
from shardfold.passes.graph.naming import ValueNames, original_of, source_of
from shardfold.passes.graph.nodes import Argument, Graph, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.inlined_order import propagate_as_inlined


def explain_values(
    graph: Graph, names: ValueNames, asked: Sequence[Value], rules: RuleBook, limit: int | None
) -> tuple[list[Account], list[str]]:
    """Takes a graph as it was read. Returns up to `limit` accounts, and the names of the values past that."""
    annotated = {names.of(value) for value in graph.values() if value.sharding and _has_name(value)}
    first_name, first_place = names.of(asked[0]), source_of(asked[0])
    wanted = {_identity(value): position for position, value in enumerate(asked)}
    history = History()
    import_graph(graph)
    propagate_as_inlined(graph, rules, observers=[history])
    copies = [value for value in graph.values() if original_of(value) is value and _identity(value) in wanted]
    if not copies:
        raise ShardfoldError(f"nothing uses {first_name}, so it is removed before it gets a sharding", first_place)
    if any(value.type.rank for value in copies):
        copies = [value for value in copies if value.type.rank]
    # A line of a model's source stands for the same few ops in every layer.
    kinds: dict[tuple[object, ...], list[Value]] = defaultdict(list)
    for value in sorted(copies, key=lambda value: wanted[_identity(value)]):
        kinds[definition_of(value), value.type, sharding_text(history.holder(value).sharding)].append(value)
    groups = sorted(kinds.values(), key=lambda group: _is_constant(group[0]))
    accountant = Accountant(history, names, annotated)
    accounts = [accountant.account_of(first, len(others)) for first, *others in groups[:limit]]
    return accounts, [names.of(group[0]) for group in groups[len(accounts) :]]


def _identity(value: Value) -> tuple[int, int]:
    """What a value shares with its copies."""
    handle = value.op.handle if value.op else value.block.handle if isinstance(value, Argument) else None
    return id(handle or value), value.index


def _has_name(value: Value) -> bool:
    return not isinstance(value, Argument) or value.block.handle is not None


def _is_constant(value: Value) -> bool:
    op = value.op
    return op is not None and (op.name in ops.CONSTANTS or (op.name == ops.BROADCAST and not op.operands[0].type.rank))
