"""The lifetime of a graph."""

import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.reader import read_graph, top_level_ops
from shardfold.passes.graph.writer import write_graph


class _CollectorPause:
    """Keeps the cycle collector off while any thread builds a graph, and then restores its state.

    A graph is millions of long-lived objects, and the collector would scan them again and again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._was_enabled = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._was_enabled = gc.isenabled()
                gc.disable()
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders and self._was_enabled:
                gc.enable()


collector_paused = _CollectorPause()


def modules_in(module: ir.Operation) -> list[ir.Operation]:
    """The module and those nested in it. Each is a program of its own."""
    found = [module]
    for outer in found:
        found += [op for op in top_level_ops(outer) if op.name == ops.MODULE]
    return found


@contextmanager
def reading(module: ir.Operation, *, true_use_order: bool = False) -> Iterator[Graph]:
    """The module's graph, for an analysis that leaves the module as it is."""
    with collector_paused, module.context, module.location:
        yield read_graph(module, true_use_order=true_use_order)


@contextmanager
def rewriting(module: ir.Operation, *, true_use_order: bool = False) -> Iterator[Graph]:
    """The module's graph, which is written back unless an exception ends the block. It does not outlive the block."""
    with reading(module, true_use_order=true_use_order) as graph:
        try:
            yield graph
            write_graph(graph)
        finally:
            graph.arena.release()


@contextmanager
def rewriting_all(module: ir.Operation, *, true_use_order: bool = False) -> Iterator[list[Graph]]:
    """The graphs of the module and of those nested in it. An exception leaves all of them as they were."""
    with ExitStack() as stack:
        yield [stack.enter_context(rewriting(each, true_use_order=true_use_order)) for each in modules_in(module)]
