"""Parses and verifies a module, whichever format it is in."""

import os
import re
from pathlib import Path

from shardfold.dialect.bindings import ir, make_context
from shardfold.dialect.diagnostics import UNNAMED_FILE, Place, ShardfoldError
from shardfold.dialect.io.sources import Source
from shardfold.dialect.limits import check_aliases, check_nesting

_UNKNOWN_OP = re.compile(r"Dialect `\w+' not found for custom op '(.*?)'")


def read_module(path: str | os.PathLike[str], context: ir.Context | None = None) -> ir.Module:
    """`-` is standard input."""
    return parse_module(Source.from_path(path), context or make_context())


def parse_module(source: Source, context: ir.Context) -> ir.Module:
    """May empty `source`, so that a large input is not held beside its module."""
    try:
        if source.is_hlo:
            from shardfold.dialect.io.hlo import parse_hlo

            return parse_hlo(source.data, context)
        if source.is_text:
            return _parse_text(source, context)
        from shardfold.dialect.io.bytecode import parse_binary  # text does not wait for its imports

        return parse_binary(source.data, context, is_trusted=source.is_trusted)
    except ShardfoldError as error:
        raise error.in_file(source.name) from None


def _check_encoding(text: bytes) -> None:
    """The bindings end the process if a diagnostic quotes anything but UTF-8."""
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        place = Place(
            UNNAMED_FILE, text.count(b"\n", 0, error.start) + 1, error.start - text.rfind(b"\n", 0, error.start)
        )
        raise ShardfoldError(f"the input is binary, or text that is not UTF-8: {error.reason}", place) from None


def _parse_text(source: Source, context: ir.Context) -> ir.Module:
    _check_encoding(source.data)
    is_unclosed = check_nesting(source.data) > 0
    last_line = source.data.rstrip().count(b"\n") + 1 if is_unclosed else None
    check_aliases(source.data)
    text, source.data = b"" if source.is_file else source.data, b""
    try:
        # Only when MLIR opens the file do locations carry its name.
        return ir.Module.parseFile(source.name, context) if source.is_file else ir.Module.parse(text, context)
    except ir.MLIRError as error:
        converted = ShardfoldError.from_mlir(error)
    first = converted.diagnostics[0]
    if first.place and first.message == "unexpected character":  # which may be invisible
        line = (text or Path(source.name).read_bytes()).split(b"\n")[first.place.line - 1]
        character = line[first.place.column - 1 :].decode(errors="replace")[:1]
        converted.diagnostics[0] = first._replace(message=f"unexpected character {character!r}")
    elif vendor_op := _UNKNOWN_OP.match(first.message):
        advice = "print it in the generic form, as --mlir-print-op-generic does"
        converted.diagnostics[0] = first._replace(message=f"the syntax of '{vendor_op[1]}' is unknown; {advice}")
    elif first.place and first.place.line == last_line:
        converted.diagnostics[0] = first._replace(message=f"{first.message} (brackets stay open: is it truncated?)")
    raise converted
