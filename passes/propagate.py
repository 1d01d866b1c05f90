"""The `propagate` rewrite, and the conversion between forms."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, Warn
from shardfold.dialect.rules.user import UserRules
from shardfold.passes.composites import close_composites, open_composites
from shardfold.passes.emission.xla import to_xla_form
from shardfold.passes.exporting.pipeline import export_graph
from shardfold.passes.frontends import normalized
from shardfold.passes.graph.lifetime import modules_in, rewriting
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.importing.pipeline import import_graph
from shardfold.passes.inlined_order import propagate_as_inlined
from shardfold.passes.ir_editing import restored_on_failure
from shardfold.passes.rule_coverage import ExtendedRuleBook, warn_of_stopped_shardings

FORMS = ("xla", "sdy", "gspmd")


def rule_book(user_rules: UserRules = None) -> ExtendedRuleBook:
    return ExtendedRuleBook(user_rules)


@contextmanager
def rewriting_to(module: ir.Operation, form: str) -> Iterator[Graph]:
    """The graph of a module in any form, with composites as calls. It is written back in the form asked for."""
    if form not in FORMS:
        raise ShardfoldError(f"the form {form!r} is unknown; give one of {', '.join(FORMS)}")
    # Writing the `gspmd` form is a second step, which may fail after the first has changed the module.
    with restored_on_failure(module) if form == "gspmd" else nullcontext():
        with normalized(module), rewriting(module) as graph:
            open_composites(graph)
            yield graph
            if form != "sdy":
                to_xla_form(graph)
            close_composites(graph)
        if form == "gspmd":
            from shardfold.passes.emission.gspmd import to_gspmd_form  # with numpy and XLA, which are slow to import

            to_gspmd_form(module)


def propagate_module(module: ir.Operation, rules: ExtendedRuleBook, warn: Warn, form: str = "sdy") -> None:
    for program in modules_in(module):
        with rewriting_to(program, form) as graph:
            import_graph(graph)
            warn_of_stopped_shardings(graph, propagate_as_inlined(graph, rules, warn), warn)
            export_graph(graph, rules, like_shardy=False)
            rules.attach_user_rules(graph)


def export_module(module: ir.Operation, form: str) -> None:
    """Respells the shardings that the module has, and chooses none."""
    for program in modules_in(module):
        with rewriting_to(program, form):
            pass
