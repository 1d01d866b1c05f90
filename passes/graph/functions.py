"""The call graph: its order, unused functions, and copies."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.graph.editing import copy_block
from shardfold.passes.graph.limits import MAX_FUNCTIONS, MAX_OPS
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


class Size(NamedTuple):
    ops: int = 0
    functions: int = 0

    def plus(self, others: Iterable["Size"]) -> "Size":
        return Size(*map(sum, zip(self, *others)))

    @property
    def is_excessive(self) -> bool:
        return self.ops > MAX_OPS or self.functions > MAX_FUNCTIONS

    def refusal(self, cause: str, location: ir.Location) -> ShardfoldError:
        made = f"{self.ops:,} ops in {self.functions:,} functions" if self.functions else f"{self.ops:,} ops"
        limits = f"{MAX_OPS:,} ops and {MAX_FUNCTIONS:,} functions"
        return ShardfoldError(f"{cause} makes at least {made}; the limit is {limits}", location)


def expanded_size(function: Function, by_origin: Mapping[str, Size]) -> Size:
    """With a copy of its callee for each call."""
    nested = [len(region.ops) for op in function.body.walk_landmarks() for region in op.regions]
    own = Size(len(function.body.ops) + sum(nested), 1)
    return own.plus([by_origin[call.callee.origin] for call in function.calls()])


def check_expanded_size(graph: Graph) -> None:
    """Refuses, before any copy is made, a call tree too large to copy out."""
    sizes: dict[str, Size] = {}
    for function in callees_first(graph):
        sizes[function.origin] = size = expanded_size(function, sizes)
        if size.is_excessive:
            raise size.refusal(f"expanding the calls in @{function.origin}", function.handle.location)
    called = {call.callee for function in graph.functions for call in function.calls()}
    total = Size().plus([sizes[function.origin] for function in graph.functions if function not in called])
    if total.is_excessive:
        raise total.refusal("expanding the module's calls", graph.module.location)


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
