"""--split-input-file: the parts of an input, and where their lines are in the whole."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardfold.dialect.diagnostics import UNNAMED_FILE, Diagnostic
from shardfold.dialect.io.sources import Source

MARKER = b"// -----"
_MARKER_LINE = re.compile(rb"^[ \t]*" + MARKER + rb"(?!-).*", re.MULTILINE)


class Chunk(NamedTuple):
    source: Source
    file: str
    lines_before: int = 0

    def locate(self, diagnostic: Diagnostic) -> Diagnostic:
        """Moves a diagnostic from the buffer that MLIR saw to the user's file."""
        place = diagnostic.place
        if place and place.file == UNNAMED_FILE:
            place = place._replace(file=self.file, line=place.line + self.lines_before)
        return diagnostic._replace(place=place, notes=tuple(map(self.locate, diagnostic.notes)))


def split(source: Source) -> Iterator[Chunk]:
    lines_before = 0
    for text in _MARKER_LINE.split(source.data):
        yield Chunk(Source(text), source.name, lines_before)
        lines_before += text.count(b"\n")
