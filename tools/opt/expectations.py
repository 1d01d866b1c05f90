"""--verify-diagnostics: matches diagnostics with `expected-error @+1 {{text}}` comments, by MLIR's rules."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardfold.dialect.diagnostics import Diagnostic, Place, ShardfoldError

_DESIGNATOR = re.compile(
    r"expected-(?P<severity>error|warning|note|remark)(?P<is_regex>-re)? *"
    r"(?:@(?P<target>[+-][0-9]{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}$"
)
_EMBEDDED_REGEX = re.compile(r"\{\{(.*?)\}\}")
# MLIR's expressions are POSIX ones, whose named classes Python lacks.
_POSIX_CLASSES = {"alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "digit": "0-9", "space": r"\s", "xdigit": "0-9a-fA-F"}


class Expectation(NamedTuple):
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None  # of the diagnostic; None if it is to have no place
    comment: Place


def _compile(text: str, is_regex: bool, comment: Place) -> re.Pattern[str]:
    if not is_regex:
        return re.compile(re.escape(text))
    for name, characters in _POSIX_CLASSES.items():
        text = text.replace(f"[:{name}:]", characters)
    parts = _EMBEDDED_REGEX.split(text)  # literal and regular parts, in turn
    if "{{" in parts[-1]:
        raise ShardfoldError("found start of regex with no end '}}'", comment)
    try:
        return re.compile("".join(f"(?:{part})" if index % 2 else re.escape(part) for index, part in enumerate(parts)))
    except (re.error, OverflowError, RecursionError) as error:
        raise ShardfoldError(f"invalid regex: {error}", comment) from None


def parse_expectations(text: str, file: str, first_line: int = 1) -> list[Expectation]:
    lines = enumerate(text.split("\n"), first_line)
    designators = {number: match for number, line in lines if (match := _DESIGNATOR.search(line.rstrip()))}
    # `@above` and `@below` skip other designators.
    above: dict[int, int] = {}
    below: dict[int, int] = {}
    for number in designators:
        above[number] = above.get(number - 1, number - 1)
    for number in reversed(designators):
        below[number] = below.get(number + 1, number + 1)

    expectations = []
    for number, match in designators.items():
        named = {None: number, "above": above[number], "below": below[number], "unknown": None}
        line = named[match["target"]] if match["target"] in named else number + int(match["target"])
        comment = Place(file, number, match.start() + 1)
        pattern = _compile(match["text"], bool(match["is_regex"]), comment)
        expectations.append(Expectation(match["severity"], match["text"], pattern, line, comment))
    return expectations


def mismatches(expectations: list[Expectation], diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """An error for each diagnostic or note that was not expected, and for each expectation that was not met."""
    by_line: dict[tuple[str, int] | None, list[Expectation]] = defaultdict(list)
    for expected in expectations:
        by_line[None if expected.line is None else (expected.comment.file, expected.line)].append(expected)
    met = set()
    for actual in (part for diagnostic in diagnostics for part in (diagnostic, *diagnostic.notes)):
        candidates = by_line[(actual.place.file, actual.place.line) if actual.place else None]
        alike = [expected for expected in candidates if expected.pattern.search(actual.message)]
        if exact := [expected for expected in alike if expected.severity == actual.severity]:
            met.add(next((expected for expected in exact if expected not in met), exact[0]))
        elif alike:
            message = f"'{actual.severity}' diagnostic emitted when expecting a '{alike[0].severity}'"
            yield Diagnostic("error", message, alike[0].comment)
        else:
            yield Diagnostic("error", f"unexpected {actual.severity}: {actual.message}", actual.place)
    for expected in expectations:
        if expected not in met:
            message = f'expected {expected.severity} "{expected.text}" was not produced'
            yield Diagnostic("error", message, expected.comment)
