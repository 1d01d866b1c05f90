"""Prints or serializes a module."""

import io
from typing import IO, Any

from shardfold.dialect.bindings import ir, stablehlo
from shardfold.dialect.diagnostics import ShardfoldError

FORMATS = ("text", "bytecode", "portable")


def write_module(module: ir.Module, file: IO[bytes], format: str = "text", **printing: Any) -> None:
    """Writes a module that is known to verify. `printing` is for `ir.Operation.print`."""
    if format == "text":
        module.operation.print(file=file, binary=True, assume_verified=True, **printing)
    else:
        file.write({"bytecode": to_bytecode, "portable": to_portable_artifact}[format](module))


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
