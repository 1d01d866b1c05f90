"""The export steps, in order."""

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.edges import sink_edges
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.exporting.boundaries import trim_boundaries
from shardfold.passes.shardy.exporting.calls import (
    adopt_callee_results,
    merge_function_copies,
    reshard_call_operands,
    set_function_results,
)
from shardfold.passes.shardy.exporting.cleanup import drop_rules, erase_dead_ops, merge_constants, remove_markers
from shardfold.passes.shardy.exporting.collectives import simplify_collectives
from shardfold.passes.shardy.exporting.reshards import insert_minimal_reshards, reshard_single_device_ops


def export_graph(graph: Graph, rules: RuleBook, *, like_shardy: bool, merge_copies: bool = True) -> None:
    """`like_shardy` adds the steps that make the text Shardy's, but that XLA, which inlines calls, does not need."""
    sink_edges(graph, ops.FUNC_EDGE)
    # Before the other edges go: their fillers must not reach function results.
    set_function_results(graph)
    if merge_copies:
        merge_function_copies(graph)
    adopt_callee_results(graph)
    if like_shardy:
        merge_constants(graph)
    sink_edges(graph, ops.DATA_FLOW_EDGE)
    remove_markers(graph)
    # Before closing, as open and closed dimensions are trimmed differently.
    trim_boundaries(graph, of_calls=like_shardy)
    graph.map_shardings(Sharding.closed)
    if like_shardy:
        reshard_single_device_ops(graph)
    reshard_call_operands(graph)
    insert_minimal_reshards(graph, rules)
    erase_dead_ops(graph)
    if simplify_collectives(graph):
        erase_dead_ops(graph)
    drop_rules(graph)
