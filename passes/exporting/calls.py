"""Settles the shardings at function boundaries, and merges the copies of each function again."""

from shardfold.dialect import ops
from shardfold.dialect.sharding import Sharding, are_equivalent
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.functions import drop_unused_functions
from shardfold.passes.graph.nodes import Call, Function, Graph, filled


def _all_calls(graph: Graph) -> list[Call]:
    return [call for function in graph.functions for call in function.calls()]


def set_function_results(graph: Graph) -> None:
    """A callee's results follow what it returns. An entry function's do so only where they are bare."""
    entries = set(graph.entry_functions())
    for function in graph.functions:
        for result, returned in zip(function.results, function.body.returned if function.has_body else ()):
            sharding = returned.sharding
            if function not in entries or (not result.sharding and sharding and not sharding.mesh.is_single_device):
                result.sharding = sharding


def merge_function_copies(graph: Graph) -> None:
    """Copies with the same boundary shardings become one. As in Shardy, their bodies are not compared."""
    representatives: dict[tuple[object, ...], Function] = {}
    for call in _all_calls(graph):
        callee = call.callee
        key = (callee.origin, *filled(callee.body.arguments), *filled(callee.results))
        call.callee = representatives.setdefault(key, callee)
    # A copy of a public function is public too, but nobody outside knows of it.
    for function in graph.functions:
        function.is_public = function.is_public and not function.is_copy
    drop_unused_functions(graph)


def adopt_callee_results(graph: Graph) -> None:
    """A call takes its callee's result shardings, and a reshard gives its users what they had."""
    with Edits() as edits:
        for call in _all_calls(graph):
            adopted = filled(call.callee.results)
            for result, new in reversed(list(zip(call.results, adopted))):
                old = result.sharding
                result.sharding = new = new or (old and Sharding.empty(old.mesh, result.type.rank, closed=True))
                if new and not are_equivalent(old, new):
                    edits.interpose(ops.RESHARD, result, old or Sharding.empty(new.mesh, result.type.rank, closed=True))


def reshard_call_operands(graph: Graph) -> None:
    with Edits() as edits:
        for call in _all_calls(graph):
            for index, (operand, argument) in enumerate(zip(call.operands, call.callee.body.arguments)):
                have, want = operand.sharding, argument.sharding
                if have is not want and not are_equivalent(have, want):
                    want = want or (have and Sharding.empty(have.mesh, operand.type.rank, closed=True))
                    reshard = edits.unary(ops.RESHARD, operand, want)
                    edits.insert_after(operand, reshard)
                    edits.rewire(call, index, reshard.results[0])
