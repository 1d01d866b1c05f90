"""The import steps, in order."""

from shardfold.passes.graph.edges import add_edges
from shardfold.passes.graph.functions import callees_first, check_expanded_size, drop_unused_functions
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.shardy.importing.calls import flatten_call_graph, seed_call_results
from shardfold.passes.shardy.importing.constants import split_constants
from shardfold.passes.shardy.importing.constraints import apply_constraints
from shardfold.passes.shardy.importing.groups import merge_groups
from shardfold.passes.shardy.importing.manual_axes import clean_up_manual_axes
from shardfold.passes.shardy.importing.meshes import lift_meshes, remove_size_one_axes


def import_graph(graph: Graph, *, share_callees: bool = False) -> None:
    drop_unused_functions(graph)
    if not share_callees:
        check_expanded_size(graph)
    lift_meshes(graph)
    remove_size_one_axes(graph)
    seed_call_results(graph)
    split_constants(graph)
    # After size-one axes are gone, as it brings the manual ones back.
    clean_up_manual_axes(graph)
    if not share_callees:
        check_expanded_size(graph)  # again, as the copies of constants are about to be multiplied
        flatten_call_graph(graph)
    add_edges(graph)
    # After the edges, since a constraint on an edge's target moves rather than being copied.
    apply_constraints(graph)
    merge_groups(graph)
    # Propagation takes functions in this order, so a whole caller comes before its callees.
    graph.functions = callees_first(graph)[::-1]
