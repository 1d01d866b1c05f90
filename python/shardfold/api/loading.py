"""`shardfold.load`."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from shardfold.dialect.bindings import ir, make_context
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.reading import parse_module, read_module
from shardfold.dialect.io.sources import Source
from shardfold.dialect.io.writing import to_bytecode
from shardfold.passes.forms.reading.entry import name_arguments, with_entry
from shardfold.passes.forms.reading.shapes import Shapes, with_shapes
from shardfold.passes.graph.ir_editing import cloned, verified

if TYPE_CHECKING:
    from jax.export import Exported
    from jax.stages import Lowered

# Any module's text has one of these, or is empty.
_MARK_OF_TEXT = re.compile(r'[\n{"]|^\s*(//|$)')


def load(
    source: "str | os.PathLike[str] | bytes | ir.Module | Lowered | Exported",
    *,
    entry: str | None = None,
    shapes: Shapes | None = None,
    names: Iterable[str] | None = None,
    context: ir.Context | None = None,
) -> ir.Module:
    """Reads a verified module, with its source locations. It shares nothing with `source`.

    Args:
        source: A path; MLIR or HLO text; the bytes of any file that shardfold reads; a jax `Lowered` or `Exported`;
            or a module to copy. A string is a path if it names a file, or could not be MLIR.
        entry: The function that is the program. It becomes `main`, and the functions that it does not use go.
        shapes: Sizes for symbolic dimensions, such as `{"batch": 8}` or `{"arg0": (8, 512)}`.
        names: One for each argument of the program, where the front end wrote none. Plans and reports use them.
        context: Where the module lives. The default is a new one, which knows the dialects that front ends emit.

    Raises:
        ShardfoldError: The source cannot be read, is invalid, or is past a limit.
    """
    context = context or make_context()
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        module = read_module(source, context)
    else:
        module = parse_module(_source_of(source), context)
    module = selected(module, entry, shapes)
    if names is not None:
        name_arguments(module.operation, list(names))
    return module


def selected(module: ir.Module, entry: str | None, shapes: Shapes | None) -> ir.Module:
    """The one program that is meant, out of a module that holds several, or one for many shapes."""
    if entry is not None:
        module = with_entry(module, entry)
    return with_shapes(module, shapes) if shapes else module


def copy_of(source: Any) -> ir.Module:
    """A module to work on, from anything that `load` takes. A module stays in its context, for its dialects."""
    return cloned(verified(source)) if isinstance(source, ir.Module) else load(source)


def _is_path(text: str) -> bool:
    return not _MARK_OF_TEXT.search(text) or os.path.exists(text)  # noqa: PTH110  (Path raises on a long text)


def _source_of(source: object) -> Source:
    if isinstance(source, str):
        return Source.from_bytes(source.encode(errors="replace"))
    if isinstance(source, bytes | bytearray | memoryview):
        return Source.from_bytes(bytes(source))
    # jax's classes are known by their methods, since importing it takes a second.
    if hasattr(source, "mlir_module_serialized"):
        return Source(source.mlir_module_serialized, is_trusted=True)
    if hasattr(source, "compiler_ir"):
        source = source.compiler_ir("stablehlo")
    if isinstance(source, ir.Module):
        return Source(to_bytecode(source), is_trusted=True)
    hint = "; call its .lower(...) first" if hasattr(source, "lower") else ""
    raise ShardfoldError(
        f"cannot load a {type(source).__name__}: expected a path, text, bytes, or a jax Lowered or Exported{hint}"
    )
