"""The binary formats: MLIR bytecode, StableHLO's portable artifacts, and jax's serialized `Exported`."""

import re
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from shardfold.dialect.bindings import ir, make_context, stablehlo
from shardfold.dialect.diagnostics import UNNAMED_FILE, Diagnostic, Place, ShardfoldError
from shardfold.dialect.io.writing import to_bytecode

# The magic number, the version of the format, and the producer.
_PORTABLE_HEADER = re.compile(rb"ML\xefR.StableHLO_v", re.DOTALL)
_MAGIC = b"ML\xefR"
_WHOLE_FILE = Place(UNNAMED_FILE, 0, 0)

_TOO_SMALL_TO_OVERFLOW_BYTES = 8 << 10
_TRIAL_STACK_BYTES = 1 << 20  # an eighth of the usual, so that what passes the trial leaves room for any later walk
_TRIAL_BASE_SECONDS = 4
_TRIAL_BYTES_PER_SECOND = 256 << 10


def parse_binary(data: bytes, context: ir.Context, *, is_trusted: bool) -> ir.Module:
    data = data if data.startswith(_MAGIC) else _artifact_in_exported(data)
    if not is_trusted and len(data) > _TOO_SMALL_TO_OVERFLOW_BYTES:
        _try_in_another_process(data)
    try:
        return _parse(data, context)
    except ShardfoldError as error:
        place = error.diagnostics[0].place
        if place and place.line:  # it was read, and does not verify
            raise
        cause = error.diagnostics[0].message
        message = f"the bytecode is truncated, damaged or too new for this jaxlib: {cause}"
        raise ShardfoldError(message, _WHOLE_FILE) from None


def _artifact_in_exported(data: bytes) -> bytes:
    """The field of the flatbuffer's root table that holds an artifact. Those of gradients are in other tables.

    `jax.export.deserialize` would need the flatbuffers package, and the user's own pytree types.
    """

    def number(at: int, size: int = 4) -> int:
        return int.from_bytes(data[at : at + size], "little", signed=True)

    table = number(0)
    layout = table - number(table)  # its own size, the table's, and then the offset of each field
    for entry in range(layout + 4, layout + number(layout, 2), 2):
        field = table + number(entry, 2)
        vector = field + number(field)  # a length, and then the bytes
        if _PORTABLE_HEADER.match(data, vector + 4):
            return data[vector + 4 : vector + 4 + number(vector)]
    raise ShardfoldError(
        "the input is binary (it has NUL bytes), but not MLIR bytecode, a portable artifact, an HLO proto or a "
        "whole jax Exported; text must be UTF-8",
        _WHOLE_FILE,
    )


def _parse(data: bytes, context: ir.Context) -> ir.Module:
    reported: list[Diagnostic] = []

    def collect(diagnostic: Any) -> bool:
        reported.append(Diagnostic.from_mlir(diagnostic))
        return True

    handler: Any = context.attach_diagnostic_handler(collect)
    try:
        if not _PORTABLE_HEADER.match(data):
            return ir.Module.parse(data, context)
        module: ir.Module = stablehlo.deserialize_portable_artifact(context, data)
        return module
    except ir.MLIRError as error:
        raise ShardfoldError.from_mlir(error) from None
    except ValueError as error:
        first = reported[0] if reported else Diagnostic("error", str(error))
        raise ShardfoldError(first.message, first.place) from None
    finally:
        handler.detach()


def _try_in_another_process(data: bytes) -> None:
    """Bytecode shows its depth only to MLIR's reader, which overflows its stack or takes quadratic time."""
    trial = subprocess.run([sys.executable, "-P", "-m", __name__], input=data, capture_output=True, check=False)
    if -trial.returncode in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGXCPU):
        raise ShardfoldError(
            "the bytecode is nested too deeply, or damaged: MLIR's reader crashes or stalls on it", _WHOLE_FILE
        )


def _trial() -> None:
    data = sys.stdin.buffer.read()
    # Processor time, so that a busy machine refuses nothing.
    seconds = _TRIAL_BASE_SECONDS + len(data) // _TRIAL_BYTES_PER_SECOND
    with suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    context = make_context()
    context.enable_multithreading(False)
    with suppress(ShardfoldError):
        to_bytecode(_parse(data, context))  # writing visits every attribute and location


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_TRIAL_STACK_BYTES)
    threading.Thread(target=_trial).start()
