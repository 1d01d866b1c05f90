"""Parses and verifies a module, whichever format it is in."""

import os
import re

from shardfold.dialect.bindings import ir, make_context, stablehlo
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.sources import Source
from shardfold.dialect.limits import check_nesting

_BYTECODE_MAGIC = b"ML\xefR"
# The magic, the format's version, and the name of the producer.
_PORTABLE_HEADER = re.compile(_BYTECODE_MAGIC + rb".StableHLO_v([\d.]+)\0", re.DOTALL)


def is_text(data: bytes) -> bool:
    return b"\0" not in data[:1024] and not data.startswith(_BYTECODE_MAGIC)


def read_module(path: str | os.PathLike[str], context: ir.Context | None = None) -> ir.Module:
    """`-` is standard input."""
    return parse_module(Source.from_path(path), context or make_context())


def parse_module(source: Source, context: ir.Context) -> ir.Module:
    """Empties `source`, so that a large input is not held beside its module."""
    try:
        return _parse_text(source, context) if is_text(source.data) else _parse_binary(source, context)
    except ir.MLIRError as error:
        raise ShardfoldError.from_mlir(error).in_file(source.name) from None
    except ShardfoldError as error:
        raise error.in_file(source.name) from None
    finally:
        source.data = b""


def _parse_text(source: Source, context: ir.Context) -> ir.Module:
    check_nesting(source.data)
    if not source.is_file:
        return ir.Module.parse(source.data, context)
    # Only this way do locations carry the file's name.
    source.data = b""
    return ir.Module.parseFile(source.name, context)


def _parse_binary(source: Source, context: ir.Context) -> ir.Module:
    data = source.data
    if _PORTABLE_HEADER.match(data):
        module: ir.Module = stablehlo.deserialize_portable_artifact(context, data)
        return module
    return ir.Module.parse(data, context)
