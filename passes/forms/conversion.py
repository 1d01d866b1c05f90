"""Reads a module in any form, and writes it in another."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.forms.reading.normalization import rewriting_normalized
from shardfold.passes.forms.reading.shapes import require_static_arguments
from shardfold.passes.forms.writing.xla import to_xla_form
from shardfold.passes.graph.composites import close_composites, open_composites
from shardfold.passes.graph.ir_editing import restored_on_failure
from shardfold.passes.graph.lifetime import modules_in
from shardfold.passes.graph.nodes import Graph

FORMS = ("xla", "sdy", "gspmd")


@contextmanager
def rewriting_to(module: ir.Operation, form: str, *, needs_sizes: bool = True) -> Iterator[Graph]:
    """The graph of a module in any form, with composites as calls. It is written back in the form asked for."""
    if form not in FORMS:
        raise ShardfoldError(f"the form {form!r} is unknown; give one of {', '.join(FORMS)}")
    if needs_sizes:
        require_static_arguments(module)
    # Writing the `gspmd` form is a second step, which may fail after the first has changed the module.
    with restored_on_failure(module) if form == "gspmd" else nullcontext():
        with rewriting_normalized(module) as graph:
            open_composites(graph)
            yield graph
            if form != "sdy":
                to_xla_form(graph)
            close_composites(graph)
        if form == "gspmd":
            from shardfold.passes.forms.writing.gspmd import (
                to_gspmd_form,  # with numpy and XLA, which are slow to import
            )

            to_gspmd_form(module)


def export_module(module: ir.Operation, form: str) -> None:
    """Respells the shardings that the module has, and chooses none."""
    for program in modules_in(module):
        with rewriting_to(program, form, needs_sizes=False):
            pass
