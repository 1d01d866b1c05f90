"""Prepares calls: their initial shardings, and a body of its own for each."""

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.functions import SymbolNamer, callees_first, give_own_callees
from shardfold.passes.graph.nodes import Call, Function, Graph


def seed_call_results(graph: Graph) -> None:
    """A bare call takes its callee's result shardings. This is all that those annotations ever do."""
    for call in graph.landmarks(ops.CALL):
        assert isinstance(call, Call)
        declared = [result.sharding for result in call.callee.results]
        meshes = [sharding.mesh for sharding in declared if sharding and not sharding.mesh.is_single_device]
        if meshes and not any(result.sharding for result in call.results):
            for result, sharding in zip(call.results, declared):
                result.sharding = sharding or Sharding.empty(meshes[0], result.type.rank)


def flatten_call_graph(graph: Graph) -> None:
    """The first call of a function keeps it, and each later one gets a deep copy."""
    namer = SymbolNamer(graph)
    claimed: set[Function] = set()
    for function in callees_first(graph):
        for call in function.calls():
            if call.callee in claimed:
                give_own_callees(graph, [call], namer)
            claimed.add(call.callee)
