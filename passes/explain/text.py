"""An explanation as text."""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from shardfold.dialect.diagnostics import printable
from shardfold.passes.explain.findings import Account, Chain, Conflict, Hop, Party

# What a long chain keeps of its start and end.
_HEAD, _TAIL = 3, 4
_INDENT = "  "
_REASON_WIDTH = 100


def account_text(account: Account, *, full: bool) -> str:
    value = account.value
    heading = f"{value}: {value.type}, {account.op}{_at(value.source)}"
    alike = f" (and {account.alike:,} more of this op, type and sharding)" if account.alike else ""
    contested = {conflict.value.name for conflict in account.conflicts}
    sections = [
        [f"sharding: {account.sharding}{alike}"],
        *(_chain_lines(chain, contested, full) for chain in account.chains),
        *map(_conflict_lines, account.conflicts),
        *([note] for note in account.notes),
    ]
    body = "\n\n".join("\n".join(map(printable, lines)) for lines in sections)
    return f"{printable(heading)}\n{textwrap.indent(body, _INDENT)}"


def _chain_lines(chain: Chain, contested: Collection[str], full: bool) -> Iterator[str]:
    yield f"{chain.axis} on dimension {chain.dim}"
    hops = chain.hops
    is_whole = full or len(hops) <= _HEAD + _TAIL + 2
    rows = {
        index: (printable(str(hop.value)), hop.value.type, "" if hop.dim is None else f"dim {hop.dim}", hop.how)
        for index, hop in enumerate(hops)
        if is_whole or not _HEAD <= index < len(hops) - _TAIL or hop.value.name in contested
    }
    widths = [max(map(len, column)) for column in zip(*rows.values())]
    previous = -1
    for index, row in rows.items():
        if index > previous + 1:
            yield _INDENT + _summary(hops[previous + 1 : index])
        mark = "  <- conflict" if hops[index].value.name in contested else ""
        yield (_INDENT + "  ".join([*map(str.ljust, row, widths), _short(hops[index].source)]) + mark).rstrip()
        previous = index


def _summary(hops: Sequence[Hop]) -> str:
    counts = Counter(hop.how.rpartition(" ")[2].removeprefix("stablehlo.") for hop in hops)
    commonest = ", ".join(f"{count:,} {name}" for name, count in counts.most_common(4))
    return f"... {len(hops):,} more: {commonest}{', ...' if len(counts) > 4 else ''}"


def _conflict_lines(conflict: Conflict) -> Iterator[str]:
    yield f"conflict over {conflict.value} {conflict.value.type}, in {conflict.op}{_at(conflict.source)}"
    if conflict.winner:
        yield from _party_lines("won: ", conflict.winner)
    for loser in conflict.losers:
        yield from _party_lines("lost:", loser)
    yield f"{_INDENT}rule: {conflict.rule}"
    yield from (f"{_INDENT}      {line}" for line in textwrap.wrap(printable(conflict.reason), _REASON_WIDTH))
    similar = f"; {conflict.similar:,} more conflicts have the same effect" if conflict.similar else ""
    yield f"{_INDENT}so:   {conflict.consequence}{similar}"


def _party_lines(outcome: str, party: Party) -> Iterator[str]:
    origin, neighbour = party.origin, party.offered_by
    via = "" if neighbour == origin.value else f", by way of {neighbour} {neighbour.type}"
    yield f"{_INDENT}{outcome} {party.axis} on dimension {party.dim}{via}"
    yield f"{_INDENT}      from {origin.value} {origin.value.type}, {origin.how}{_at(origin.source)}"


def _at(source: str | None) -> str:
    return f" at {_short(source)}" if source else ""


def _short(source: str | None) -> str:
    """The file's name and the line, which is also how to ask about it."""
    return Path(source).name.rpartition(":")[0] if source else ""
