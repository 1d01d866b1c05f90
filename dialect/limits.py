"""Limits on input, far above any real program. MLIR itself has none: it runs out of stack or memory instead."""

import re
from collections.abc import Iterator
from itertools import accumulate

from shardfold.dialect.diagnostics import UNNAMED_FILE, Place, ShardfoldError

MAX_INPUT_BYTES = 1 << 30
MAX_DECOMPRESSED_BYTES = 1 << 28  # less, since a small file takes seconds to reach even this
MAX_NESTING = 512  # brackets of any kind, open at once
MAX_ALIAS_DEPTH = 4096  # aliases defined by aliases, as the frames of a call stack are

_STEP = {**dict.fromkeys(b"([{<", 1), **dict.fromkeys(b")]}>", -1)}
_IRRELEVANT = bytes(set(range(256)) - {*_STEP, *b'"/\n'})
_ESCAPE = re.compile(rb'\\[\\"]')
_STRING_OR_COMMENT = re.compile(rb'"[^"]*"?|//.*|/')
_BATCH_BYTES = 1 << 18
_ALIAS = re.compile(rb"[#!][\w$]+")
_ALIAS_DEFINITION = re.compile(rb"\n([#!][\w$]+) *=(.*)")


def check_size(size: int, limit: int = MAX_INPUT_BYTES) -> None:
    if size > limit:
        raise ShardfoldError(
            f"the input is larger than the limit of {limit >> 20} MiB; "
            "pass weights as arguments, or elide large constants"
        )


def _skeletons(text: bytes) -> Iterator[bytes]:
    """Each line's brackets, quotes and slashes. Batches keep the copies small."""
    start = 0
    while start < len(text):
        end = text.find(b"\n", start + _BATCH_BYTES)
        end = len(text) if end < 0 else end
        batch = text[start:end].replace(b"->", b"")
        if b"\\" in batch:
            batch = _ESCAPE.sub(b"", batch)
        yield from batch.translate(None, _IRRELEVANT).split(b"\n")
        start = end + 1


def _rise_and_peak(skeleton: bytes) -> tuple[int, int]:
    """How much deeper than its start a line ends, and how much deeper it gets."""
    peak = depth = 0
    for depth in accumulate(map(_STEP.__getitem__, _STRING_OR_COMMENT.sub(b"", skeleton))):
        if depth > peak:
            peak = depth
            if peak > MAX_NESTING:
                break
    return depth, peak


def check_nesting(text: bytes) -> int:
    """Refuses text that would overflow the stack of MLIR's recursive parser. Returns how many brackets stay open."""
    # A model has few distinct skeletons, so that Python looks at few characters.
    known: dict[bytes, tuple[int, int]] = {}
    depth = 0
    for line, skeleton in enumerate(_skeletons(text), 1):
        rise, peak = known.get(skeleton) or known.setdefault(skeleton, _rise_and_peak(skeleton))
        if depth + peak > MAX_NESTING:
            message = f"regions, attributes or types are nested deeper than the limit of {MAX_NESTING} brackets"
            raise ShardfoldError(message, Place(UNNAMED_FILE, line, 1))
        if rise:
            depth = max(depth + rise, 0)
    return depth


def check_aliases(text: bytes) -> None:
    """Aliases nest attributes without brackets, and a few lines of them can stand for terabytes."""
    depths: dict[bytes, int] = {}
    sizes: dict[bytes, int] = {}
    for definition in _ALIAS_DEFINITION.finditer(text):
        name, body = definition.groups()
        depth, size = 0, len(body)
        for used in _ALIAS.findall(body):
            if used in depths:
                depth = max(depth, depths[used] + 1)
                size += sizes[used]
        if depth > MAX_ALIAS_DEPTH or size > MAX_INPUT_BYTES:
            limit = f"{MAX_ALIAS_DEPTH} levels" if depth > MAX_ALIAS_DEPTH else f"{MAX_INPUT_BYTES >> 20} MiB"
            place = Place(UNNAMED_FILE, text.count(b"\n", 0, definition.end()) + 1, 1)
            raise ShardfoldError(f"the alias {name.decode()} expands past the limit of {limit}", place)
        depths[name], sizes[name] = depth, size
