"""The call graph: its order, unused functions, and copies."""

from collections.abc import Iterable, Iterator

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.graph.editing import copy_block
from shardfold.passes.graph.limits import MAX_OPS
from shardfold.passes.graph.nodes import Call, Function, Graph, Value


def callees_first(graph: Graph) -> list[Function]:
    """A depth-first post-order: functions in module order, their calls in text order."""
    done: dict[Function, None] = {}
    for root in graph.functions:
        path = {} if root in done else {root: iter(root.calls())}
        while path:
            function = next(reversed(path))
            call = next(path[function], None)
            if call is None:
                done[path.popitem()[0]] = None
            elif call.callee in path:
                message = f"@{call.callee.origin} calls itself, and recursion is not supported; use stablehlo.while"
                raise ShardfoldError(message, call.location)
            elif call.callee not in done:
                path[call.callee] = iter(call.callee.calls())
    return list(done)


def check_expanded_size(graph: Graph) -> None:
    """Refuses, before any copy is made, a call tree too large to copy out."""
    sizes: dict[Function, int] = {}
    for function in callees_first(graph):
        sizes[function] = len(function.source_ops) + sum(sizes[call.callee] for call in function.calls())
        if sizes[function] > MAX_OPS:
            raise ShardfoldError(
                f"@{function.name} has {sizes[function]:,} ops once its calls are expanded; the limit is {MAX_OPS:,}",
                function.handle.location,
            )


def drop_unused_functions(graph: Graph) -> None:
    by_name = {function.name: function for function in graph.functions}
    pending = [function for function in graph.functions if function.is_public or function.name in graph.other_symbols]
    used = set(pending)
    while pending:
        for op in pending.pop().body.walk_landmarks():
            if op.signature.symbols:
                named = [op.callee] if isinstance(op, Call) else map(by_name.get, op.signature.symbols)
                for function in named:
                    if function and function not in used:
                        used.add(function)
                        pending.append(function)
    graph.functions = [function for function in graph.functions if function in used]


class SymbolNamer:
    """Makes names unique as MLIR's symbol table does: one counter serves all names."""

    def __init__(self, graph: Graph) -> None:
        self._taken = {*graph.meshes, *graph.other_symbols, *(function.name for function in graph.functions)}
        self._counter = 0

    def claim(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            name = f"{wish}_{self._counter}"
            self._counter += 1
        self._taken.add(name)
        return name


def give_own_callees(graph: Graph, calls: Iterable[Call], namer: SymbolNamer) -> None:
    """Points each call at a new copy of its callee and of every function below that."""
    path: list[tuple[Function | None, Iterator[Call]]] = [(None, iter(calls))]
    while path:
        function, remaining = path[-1]
        if call := next(remaining, None):
            call.callee = _copy(call.callee)
            path.append((call.callee, iter(call.callee.calls())))
            continue
        path.pop()
        if function:
            function.name = namer.claim(function.name)
            graph.functions.append(function)


def _copy(function: Function) -> Function:
    copy = Function(function.name, function.handle, function.arena, is_public=function.is_public)
    copy.origin, copy.is_copy = function.origin, True
    copy.results = [Value(value.type, None, value.index, value.sharding) for value in function.results]
    copy_block(function.body, copy.body, {})
    return copy
