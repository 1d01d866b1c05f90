"""Prints or serializes a module."""

from typing import IO, Any

from shardfold.dialect.bindings import ir

FORMATS = ("text", "bytecode", "portable")


def write_module(module: ir.Module, file: IO[bytes], format: str = "text", **printing: Any) -> None:
    """Writes a module that is known to verify. `printing` is for `ir.Operation.print`."""
    if format == "text":
        module.operation.print(file=file, binary=True, assume_verified=True, **printing)
    elif format == "bytecode":
        module.operation.write_bytecode(file)
