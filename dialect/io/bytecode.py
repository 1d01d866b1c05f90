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
    """The first artifact in the flatbuffer, where its length precedes it; any later one is of a gradient.

    `jax.export.deserialize` would need the flatbuffers package, and the user's own pytree types.
    """
    header = _PORTABLE_HEADER.search(data, 4)
    if not header:
        raise ShardfoldError(
            "the input is binary, but not MLIR bytecode, a portable artifact or a jax Exported; text must be UTF-8",
            _WHOLE_FILE,
        )
    start = header.start()
    return data[start : start + int.from_bytes(data[start - 4 : start], "little")]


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
    """Bytecode shows its depth only to MLIR's reader, which dies of a stack overflow if it is too deep."""
    trial = subprocess.run([sys.executable, "-P", "-m", __name__], input=data, capture_output=True, check=False)
    if -trial.returncode in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT):
        raise ShardfoldError("the bytecode is nested too deeply, or damaged: it crashes MLIR's reader", _WHOLE_FILE)


def _trial() -> None:
    context = make_context(allow_unregistered_dialects=True)
    context.enable_multithreading(False)
    with suppress(ShardfoldError):
        to_bytecode(_parse(sys.stdin.buffer.read(), context))  # writing visits every attribute and location


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_TRIAL_STACK_BYTES)
    threading.Thread(target=_trial).start()
