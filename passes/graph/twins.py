"""Second graphs of one module, made without reading it again."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardfold.passes.graph.editing import copy_block
from shardfold.passes.graph.nodes import IN_PLACE, Call, Function, Graph, Value


def twin_of(graph: Graph) -> Graph:
    """For a graph that is still as it was read. Either of the two may then be edited, and written back."""
    twin = Graph(graph.module)
    twin.meshes, twin.mesh_handles = dict(graph.meshes), dict(graph.mesh_handles)
    twin.source_shardings, twin.other_symbols = dict(graph.source_shardings), set(graph.other_symbols)
    twin.attribute_names = graph.attribute_names
    copies = {each: Function(each.name, each.handle, twin.arena, is_public=each.is_public) for each in graph.functions}
    for function, other in copies.items():
        other.results = [Value(value.type, None, value.index, value.sharding) for value in function.results]
        copy_block(function.body, other.body, {})
        other.source_ops = other.body.walk()
        for op in other.source_ops:
            op.state = IN_PLACE
        for op in other.body.walk_landmarks():
            if isinstance(op, Call):
                op.callee = copies[op.callee]
    twin.functions, twin.source_functions = list(copies.values()), list(copies.values())
    return twin


@contextmanager
def scratch_twin(graph: Graph) -> Iterator[Graph]:
    """A twin that does not outlive the block."""
    twin = twin_of(graph)
    try:
        yield twin
    finally:
        twin.arena.release()


def swap(graph: Graph, twin: Graph) -> None:
    """Exchanges their contents, so that whoever holds `graph` writes what `twin` was."""
    for name in _FIELDS:
        own = getattr(graph, name)
        setattr(graph, name, getattr(twin, name))
        setattr(twin, name, own)


_FIELDS = (
    "arena",
    "functions",
    "meshes",
    "meshes_are_lifted",
    "source_functions",
    "mesh_handles",
    "source_shardings",
    "attribute_names",
    "extra_attributes",
)
