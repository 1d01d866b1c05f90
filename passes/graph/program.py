"""Facts about a program as a whole: its entry, its mesh, and the buffers that it donates."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.passes.graph.lifetime import modules_in
from shardfold.passes.graph.nodes import Function, Graph

MAIN = "main"
ORIGINAL_NAME = "shardfold.original_name"  # on a function that was chosen as the entry, and so became `main`
_MAX_NAMES = 20
_CHOOSE = "choose with --entry NAME, or with entry= to shardfold.load"


def symbol_name(op: Any) -> str:
    """Empty for a module that has none."""
    return str(op.attributes["sym_name"].value) if "sym_name" in op.attributes else ""


def listed_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(f"@{name}" for name in names[:_MAX_NAMES]) + more


def main_function(graph: Graph) -> Function | None:
    entries = graph.entry_functions()
    candidates = entries or [function for function in graph.functions if function.has_body]
    if len(candidates) > 1:
        names = listed_names(sorted(function.name for function in candidates))
        raise ShardfoldError(f"cannot tell which of {names} is the program; {_CHOOSE}", candidates[1].handle.location)
    if not entries and (nested := modules_in(graph.module)[1:]):
        names = listed_names([name for name in map(symbol_name, nested) if name]) or "unnamed"
        raise ShardfoldError(f"the functions are in nested modules ({names}); {_CHOOSE}", nested[0].location)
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
