"""MLIR's spelling of pipelines, `builtin.module(a{x=y},func.func(b))`, and of pass options, `a=b c="d e" flag`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardfold.dialect.diagnostics import ShardfoldError

_QUOTED_OR_CHARACTER = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)
_NAME = re.compile(r"\s*([^\s(){},]*)\s*")
_SPACE = re.compile(r"\s*")


class Element(NamedTuple):
    """One pass of a pipeline."""

    name: str
    options: str = ""
    anchors: tuple[str, ...] = ()  # the ops that it is nested under, outermost first

    def __str__(self) -> str:
        text = f"{self.name}{{{self.options}}}" if self.options else self.name
        return "".join(f"{anchor}(" for anchor in self.anchors) + text + ")" * len(self.anchors)


def _end_of_group(text: str, start: int) -> int:
    """Where the character, quoted string or braced group at `start` ends."""
    depth = 0
    for token in _QUOTED_OR_CHARACTER.finditer(text, start):
        if token[0] in ("'", '"'):
            raise ShardfoldError(f"missing closing {token[0]} in '{text}'")
        depth += (token[0] == "{") - (token[0] == "}")
        if depth < 0:
            raise ShardfoldError(f"unmatched '}}' in '{text}'")
        if depth == 0:
            return token.end()
    raise ShardfoldError(f"missing closing '}}' in '{text}'")


def _unwrap(text: str) -> str:
    """Strips the quotes or braces that enclose all of `text`."""
    return text[1:-1] if text.startswith(("{", '"', "'")) and _end_of_group(text, 0) == len(text) else text


def _words(text: str) -> Iterator[str]:
    start = position = 0
    while position < len(text):
        end = _end_of_group(text, position)
        if text[position].isspace():
            yield text[start:position]
            start = end
        position = end
    yield text[start:]


def parse_options(text: str) -> dict[str, str | None]:
    """Each option's value, or None for a bare flag. Only the first `=` of an option is special."""
    pairs = (word.partition("=") for word in _words(_unwrap(text.strip())) if word)
    return {name: _unwrap(value) if equals else None for name, equals, value in pairs}


def parse_pipeline(text: str) -> list[Element]:
    """The passes in order. `f(a,b)` becomes `f(a),f(b)`, which means the same."""
    elements: list[Element] = []
    anchors: tuple[str, ...] = ()
    position = 0

    def refuse(expected: str) -> ShardfoldError:
        return ShardfoldError(f"expected {expected} at column {position + 1} of the pipeline '{text}'")

    def take(pattern: re.Pattern[str]) -> str:
        nonlocal position
        match = pattern.match(text, position)
        assert match, "the patterns match the empty string"
        position = match.end()
        return match[0].strip()

    def accept(character: str) -> bool:
        nonlocal position
        take(_SPACE)
        found = text.startswith(character, position)
        position += found
        return found

    while True:
        if name := take(_NAME):
            if accept("("):
                anchors += (name,)
                continue
            start = position
            if text.startswith("{", start):
                position = _end_of_group(text, start)
            elements.append(Element(name, _unwrap(text[start:position]), anchors))
        elif text[:position].rstrip().endswith(",") or text.startswith((",", "{", "("), position):
            raise refuse("the name of a pass")
        while anchors and accept(")"):
            anchors = anchors[:-1]
        if not accept(","):
            break
    if anchors or position < len(text):
        raise refuse("',' or ')'" if anchors else "','")
    return elements
