"""Writes a file so that no failure or interruption damages what was there."""

import io
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.sources import STANDARD_STREAM


@contextmanager
def open_output(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block completes. `-` is standard output."""
    name = os.fspath(path)
    try:
        with _open(name) as file:
            yield file
            file.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        target = "standard output" if name == STANDARD_STREAM else f"'{name}'"
        raise ShardfoldError(f"cannot write {target}: {error.strerror}") from None


def _open(name: str) -> AbstractContextManager[IO[bytes]]:
    path = Path(name)
    if name == STANDARD_STREAM:
        if isinstance(sys.stdout.buffer, io.RawIOBase):  # as under `python -u`, where a write may stop short
            return os.fdopen(sys.stdout.fileno(), "wb", closefd=False)
        return nullcontext(sys.stdout.buffer)
    # A rename would replace a device or a pipe, or the file that the shell has opened for us.
    if path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd")):
        return path.open("ab")
    return _replacing(Path(os.path.realpath(path)))


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    # Not `tempfile`, whose files ignore the umask.
    draft = path.with_name(f".shardfold-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                path.open("r+b").close()  # a rename would get round a read-only mode
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
