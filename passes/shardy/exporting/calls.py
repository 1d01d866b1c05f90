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
            if sharding and sharding.mesh.is_single_device:
                sharding = None
            result.sharding = (result.sharding if function in entries else None) or sharding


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
            for result, new in zip(call.results, adopted):
                old = result.sharding
                result.sharding = new = new or (old and Sharding.empty(old.mesh, result.type.rank, closed=True))
                if new and not are_equivalent(old, new):
                    edits.interpose(ops.RESHARD, result, old or Sharding.empty(new.mesh, result.type.rank, closed=True))


def reshard_call_operands(graph: Graph) -> None:
    with Edits() as edits:
        for call in _all_calls(graph):
            for index, (operand, want) in enumerate(zip(call.operands, filled(call.callee.body.arguments))):
                have = operand.sharding
                if have is not want and not are_equivalent(have, want):
                    want = want or (have and Sharding.empty(have.mesh, operand.type.rank))
                    assert want is not None
                    for sharding in _route(have, want.closed()):
                        reshard = edits.unary(ops.RESHARD, operand, sharding)
                        edits.insert_after(operand, reshard)
                        operand = reshard.results[0]
                    edits.rewire(call, index, operand)


def _route(have: Sharding | None, want: Sharding) -> list[Sharding]:
    """Data passes between meshes with different axes only while it is replicated."""
    if have is None or have.mesh.axes == want.mesh.axes:
        return [want]
    split = [sharding for sharding in (have, want) if not sharding.is_empty]
    return [*(Sharding.empty(sharding.mesh, len(sharding.dims), closed=True) for sharding in split), want]
