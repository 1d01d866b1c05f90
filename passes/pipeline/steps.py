"""Resolves the names in a pipeline: ours first, and then whatever jaxlib has registered."""

import re
from collections.abc import Iterable, Mapping

from shardfold.dialect.bindings import ir, passmanager, register_stablehlo_passes
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.ops import MODULE
from shardfold.passes.pipeline.declaration import Pass
from shardfold.passes.pipeline.options import configure, suggestion
from shardfold.passes.pipeline.registry import PASSES
from shardfold.passes.pipeline.syntax import Element, parse_options, parse_pipeline

# One of our passes, or one of jaxlib's, nested so that it can be added to a pass manager on a module.
Stage = Pass | Element
Known = Mapping[str, type[Pass]]

_UNKNOWN = "does not refer to a registered pass"
_RESTRICTED = re.compile(r"restricted to '([^']+)'")


def _complaint(element: Element, context: ir.Context) -> str:
    """What MLIR has against the element. The bindings offer no other view of its registry."""
    try:
        passmanager.PassManager.parse(f"{MODULE}({element})", context)
    except ValueError as error:
        return str(error)
    return ""


def _resolve_native(element: Element, context: ir.Context, other_names: Iterable[str]) -> Element:
    # Anything else would be read as more pipeline, or could not be handed to MLIR.
    is_name = re.fullmatch(r"[\w.-]+", element.name, re.ASCII)
    complaint = _complaint(element, context) if is_name else _UNKNOWN
    if is_name and _UNKNOWN in complaint:
        register_stablehlo_passes()
        complaint = _complaint(element, context)
    if _UNKNOWN in complaint:
        hint = suggestion(element.name, other_names)
        raise ShardfoldError(f"'{element.name}' is not an option or a pass of shardfold or jaxlib{hint}")
    if restricted := _RESTRICTED.search(complaint):
        element = element._replace(anchors=(*element.anchors, restricted[1]))
        complaint = _complaint(element, context)
    if complaint:
        raise ShardfoldError(f"jaxlib refuses the pass '{element}': {complaint.strip()}")
    return element


def resolve(element: Element, context: ir.Context, other_names: Iterable[str] = (), known: Known = PASSES) -> Stage:
    """`other_names` are what else the user may have meant, should the name be unknown."""
    if not "".join(str(element).split()).isprintable():
        raise ShardfoldError(f"the pass {str(element)!r} has a character that cannot be printed")
    options = parse_options(element.options)  # for jaxlib's passes too: MLIR does not check that quotes close
    if declared := known.get(element.name):
        # Wherever it is nested, it runs on the whole module: shardings cross functions.
        return configure(declared, options, f"pass '{element.name}'")
    return _resolve_native(element, context, [*known, *other_names])


def resolve_pipeline(text: str, context: ir.Context, known: Known = PASSES) -> list[Stage]:
    """The outermost `builtin.module(...)` stands for the module itself, and may be left out."""
    elements = parse_pipeline(text)
    if all(element.anchors[:1] in ((MODULE,), ("any",)) for element in elements):
        elements = [element._replace(anchors=element.anchors[1:]) for element in elements]
    return [resolve(element, context, known=known) for element in elements]
