"""Gets the bytes of an input, decompressed and within the size limit."""

import codecs
import io
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from shardfold.dialect.diagnostics import UNNAMED_FILE, ShardfoldError
from shardfold.dialect.limits import MAX_DECOMPRESSED_BYTES, MAX_INPUT_BYTES, check_size

STANDARD_STREAM = "-"

_XZ_MAGIC = b"\xfd7zXZ\0"
# Field 1 of a protocol buffer, which holds a name or another such message, and then field 2. No text has that tag.
_HLO_PROTO = re.compile(rb"\n[^\x12]{0,1024}\x12", re.DOTALL)
_HLO_TEXT = re.compile(rb"(?:\s|//[^\n]*+|/\*.*?\*/)*+(?:HloModule|ENTRY)\s", re.DOTALL)
_BLOCK_BYTES = 1 << 20


@dataclass
class Source:
    data: bytes
    name: str = UNNAMED_FILE  # for messages
    is_file: bool = False  # whether the file `name` holds exactly `data`, so that MLIR can read it itself
    is_trusted: bool = False  # whether jaxlib serialized `data` from a module in this process

    @property
    def is_text(self) -> bool:
        return b"\0" not in self.data[:1024] and not self.is_hlo_proto

    @property
    def is_hlo_proto(self) -> bool:
        return bool(_HLO_PROTO.match(self.data))

    @property
    def is_hlo(self) -> bool:
        return self.is_hlo_proto or bool(_HLO_TEXT.match(self.data))

    @classmethod
    def from_bytes(cls, data: bytes, name: str = UNNAMED_FILE) -> "Source":
        check_size(len(data))
        if data.startswith(_XZ_MAGIC):
            data = _decompress(data, name)
        return cls(data.removeprefix(codecs.BOM_UTF8), name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "Source":
        """`-` is standard input."""
        name = os.fspath(path)
        try:
            if name == STANDARD_STREAM:
                return cls.from_bytes(_read_all(sys.stdin.buffer), "<stdin>")
            with Path(name).open("rb") as file:
                check_size(os.fstat(file.fileno()).st_size)
                data = _read_all(file)
        except (OSError, ValueError) as error:
            raise ShardfoldError(f"cannot read '{name}': {getattr(error, 'strerror', error)}") from None
        source = cls.from_bytes(data, name)
        source.is_file = source.data is data and name.isprintable() and Path(name).is_file()
        return source


def _read_all(file: IO[bytes] | io.BufferedIOBase, limit: int = MAX_INPUT_BYTES) -> bytes:
    """By blocks, since a pipe or a compressed stream may have no end."""
    buffer = io.BytesIO()
    while block := file.read(_BLOCK_BYTES):
        check_size(buffer.tell() + len(block), limit)
        buffer.write(block)
    return buffer.getvalue()


def _decompress(data: bytes, name: str) -> bytes:
    import lzma  # some Pythons are built without it

    try:
        with lzma.open(io.BytesIO(data)) as file:
            return _read_all(file, MAX_DECOMPRESSED_BYTES)
    except (lzma.LZMAError, EOFError) as error:
        raise ShardfoldError(f"'{name}' is a truncated or damaged xz file: {error}") from None
