"""Finds a few regular expressions that tell named tensors apart by their shardings."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from shardfold.dialect.diagnostics import ShardfoldError

Value = TypeVar("Value", bound=Hashable)

NAME_PART = r"""[^][./'"%]+"""
"""Reads `params['layers'][0].w` and `params.layers.0.w` alike. The generated code splits names by it too."""


def patterns_for(named: Iterable[tuple[str, Value]], separator: str) -> list[tuple[str, Value]]:
    """The first pattern that matches whole parts at the end of a path gives its value."""
    values: dict[tuple[str, ...], Value] = {}
    for name, value in named:
        if values.setdefault(tuple(re.findall(NAME_PART, name)), value) != value:
            raise ShardfoldError(f"several tensors are called {name!r}, and they are not sharded alike; rename them")
    joint = re.escape(separator)
    matched: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for path in values:
        for pattern in set(_candidates(path, joint, max(0, len(path) - 1))):
            matched[pattern].append(path)
    # A layer that differs from its repeats comes first, so that one later rule serves all the others.
    repeats = Counter((_generalised(path), value) for path, value in values.items())
    commonest = {general: value for (general, value), _ in reversed(repeats.most_common())}
    pending = dict.fromkeys(sorted(values, key=lambda path: commonest[_generalised(path)] == values[path]))
    rules = []
    for path in list(pending):
        if path in pending:
            value, candidates = values[path], _candidates(path, joint, _start_of_two_words(path))
            pattern = next(p for p in candidates if all(values[o] == value for o in matched[p] if o in pending))
            rules.append((pattern, value))
            for other in matched[pattern]:
                pending.pop(other, None)
    return rules


def _generalised(path: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(re.sub(r"\d+", r"\\d+", re.escape(part)) for part in path)


def _candidates(path: tuple[str, ...], joint: str, last_start: int) -> Iterator[str]:
    """The most general first."""
    for parts in (_generalised(path), tuple(map(re.escape, path))):
        yield from (joint.join(parts[start:]) for start in range(last_start, -1, -1))
        yield "^" + joint.join(parts)


def _start_of_two_words(path: tuple[str, ...]) -> int:
    """One word, such as `kernel`, would say too little of which tensors are meant."""
    words = [index for index, part in enumerate(path) if not part.isdigit()]
    return words[-2] if len(words) > 1 else 0
