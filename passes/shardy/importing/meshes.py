"""Gives each distinct mesh one name, and takes size-one axes out of shardings."""

from shardfold.dialect.mesh import Mesh
from shardfold.passes.graph.functions import SymbolNamer
from shardfold.passes.graph.nodes import Graph


def lift_meshes(graph: Graph) -> None:
    """Of equal named meshes the first survives. An inline mesh takes the name of its equal, or a new one."""
    mentioned = [*graph.meshes.values(), *(sharding.mesh for sharding in graph.source_shardings)]
    survivors: dict[object, Mesh] = {}
    for mesh in graph.meshes.values():
        survivors.setdefault(mesh.contents, mesh)
    graph.meshes = {name: mesh for name, mesh in graph.meshes.items() if survivors[mesh.contents] == mesh}
    namer = SymbolNamer(graph)
    for mesh in mentioned:
        if mesh.contents not in survivors:
            name = namer.claim(_default_name(mesh))
            survivors[mesh.contents] = graph.meshes[name] = mesh._replace(name=name)
    graph.meshes_are_lifted = True
    if any(survivors[mesh.contents] != mesh for mesh in mentioned):
        graph.map_shardings(lambda sharding: sharding.replace(mesh=survivors[sharding.mesh.contents]))


def _default_name(mesh: Mesh) -> str:
    if mesh.axes:
        return "mesh"
    return f"single_device_{mesh.device_ids[0]}" if mesh.device_ids else "empty_mesh"


def remove_size_one_axes(graph: Graph) -> None:
    if any(axis.size == 1 for mesh in graph.meshes.values() for axis in mesh.axes):
        graph.map_shardings(lambda sharding: sharding.without(lambda axis: axis.size == 1))
