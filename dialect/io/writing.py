"""Prints or serializes a module."""

import io
import os
import resource
import shutil
from pathlib import Path
from typing import IO, Any, cast

from shardfold.dialect.bindings import ir, stablehlo
from shardfold.dialect.diagnostics import ShardfoldError

FORMATS = ("text", "bytecode", "portable")

_OPEN_FILES = Path("/proc/self/fd")


def write_module(module: ir.Module, file: IO[bytes], format: str = "text", **printing: Any) -> None:
    """Writes a module that is known to verify. `printing` is for `ir.Operation.print`."""
    if format == "text":
        _print(module.operation, file, assume_verified=True, **printing)
    else:
        file.write({"bytecode": to_bytecode, "portable": to_portable_artifact}[format](module))


def _print(op: ir.Operation, file: IO[bytes], **printing: Any) -> None:
    # Given a Python file, MLIR calls it for every token; given a path, it takes half the time. But it aborts if
    # a write fails, so the path must be one where none can: a file in memory, with no limit on its size.
    is_unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY
    if is_unlimited and hasattr(os, "memfd_create") and _OPEN_FILES.is_dir():
        with os.fdopen(os.memfd_create("module"), "rb") as printed:
            op.print(file=str(_OPEN_FILES / str(printed.fileno())), **printing)
            shutil.copyfileobj(printed, file)
    else:
        file.write(cast(bytes, op.get_asm(binary=True, **printing)))


def to_bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def to_portable_artifact(module: ir.Module) -> bytes:
    """As `jax.export` writes it: readable by any StableHLO of the last four weeks, with sdy's ops kept."""
    # Unlike StableHLO's serializer, jax's first rewrites chlo, which has no stable form. Importing it is slow.
    from jax.extend.mlir import serialize_portable_artifact

    version = stablehlo.get_version_from_compatibility_requirement(stablehlo.StablehloCompatibilityRequirement.WEEK_4)
    try:
        artifact: bytes = serialize_portable_artifact(to_bytecode(module), version, True)
    except RuntimeError as error:
        raise ShardfoldError(f"the module has no portable form; write text or bytecode instead: {error}") from None
    return artifact
