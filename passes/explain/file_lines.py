"""Finds values by their line in a .mlir file whose `loc(...)`s hide those lines from MLIR."""

import re

from shardfold.dialect.bindings import make_context
from shardfold.dialect.diagnostics import UNNAMED_FILE
from shardfold.dialect.io.reading import parse_module
from shardfold.dialect.io.sources import Source
from shardfold.passes.explain.queries import values_on_line
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.naming import ValueNames

_TOKEN = re.compile(
    rb'"(?:[^"\\\n]|\\.)*"|//.*|(?P<start>(?:^#[\w.$-]+\s*=\s*)?(?<![\w.$#%@-])loc\()|[()]', re.MULTILINE
)


def names_on_line(path: str, line: int) -> list[str]:
    source = Source.from_path(path)
    if not source.is_text:
        return []
    module = parse_module(Source(_without_locations(source.data)), make_context())
    with reading(module.operation) as graph:
        return list(dict.fromkeys(map(ValueNames(graph).of, values_on_line(graph, UNNAMED_FILE, line))))


def _without_locations(text: bytes) -> bytes:
    """Keeps every line where it is."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        if depth:
            depth += {b"(": 1, b")": -1}.get(token[0], 0) + bool(token["start"])
            if not depth:
                kept.append(b"\n" * text.count(b"\n", start, token.end()))
                start = token.end()
        elif token["start"]:
            kept.append(text[start : token.start()])
            start, depth = token.start(), 1
    return b"".join([*kept, text[start:]])
