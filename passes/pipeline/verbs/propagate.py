"""The `propagate` verb."""

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Warn
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.graph.lifetime import modules_in
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.planning.explicit_axes import mark_as_rewritten
from shardfold.passes.shardy.exporting.pipeline import export_graph
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.inlined_order import propagate_as_inlined
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook, warn_of_stopped_shardings


def propagate_module(module: ir.Operation, rules: ExtendedRuleBook, warn: Warn, form: str = "sdy") -> None:
    for program in modules_in(module):
        with rewriting_to(program, form) as graph:
            propagate_graph_as_read(graph, rules, warn)
        mark_as_rewritten(program)


def propagate_graph_as_read(graph: Graph, rules: ExtendedRuleBook, warn: Warn) -> None:
    import_graph(graph)
    warn_of_stopped_shardings(graph, propagate_as_inlined(graph, rules, warn), warn)
    export_graph(graph, rules, like_shardy=False)
    rules.attach_user_rules(graph)
