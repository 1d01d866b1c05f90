"""Facts about a program as a whole: its entry, its mesh, and the buffers that it donates."""

from collections import defaultdict

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.passes.graph.nodes import Function, Graph


def main_function(graph: Graph) -> Function | None:
    entries = graph.entry_functions()
    if len(entries) > 1:
        names = ", ".join(f"@{function.name}" for function in entries)
        raise ShardfoldError(f"cannot tell which of {names} is the program; name it @main", entries[1].handle.location)
    return entries[0] if entries else None


def main_mesh(graph: Graph) -> Mesh:
    """The largest mesh, and of equals the first that a sharding uses."""
    meshes = [*(sharding.mesh for sharding in graph.source_shardings), *graph.meshes.values()]
    largest = max(meshes, key=lambda mesh: (mesh.device_count, len(mesh.axes) > 0), default=Mesh(None, ()))
    return next((mesh for mesh in graph.meshes.values() if mesh.contents == largest.contents), largest)


def donated_results(function: Function) -> dict[int, int]:
    """For each result that reuses an argument's buffer, that argument."""
    aliases: dict[int, int] = {}
    donors: dict[object, list[int]] = defaultdict(list)
    for index, entry in enumerate(function.handle.attributes.get("arg_attrs", ())):
        if "tf.aliasing_output" in entry:
            aliases[entry["tf.aliasing_output"].value] = index
        elif "jax.buffer_donor" in entry and entry["jax.buffer_donor"].value:
            donors[function.body.arguments[index].type].append(index)
    for indices in donors.values():
        indices.reverse()
    for index, result in enumerate(function.results):
        if index not in aliases and donors[result.type]:
            aliases[index] = donors[result.type].pop()
    return aliases
