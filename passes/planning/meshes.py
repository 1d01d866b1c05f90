"""The meshes that `plan` tries, and how a module moves to one."""

import math
import re
from collections.abc import Mapping

from shardfold.dialect import ops
from shardfold.dialect.attributes import mesh_attribute, stablehlo_mesh_attribute
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.graph.functions import SymbolNamer
from shardfold.passes.graph.limits import MAX_DEVICES
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.program import main_mesh
from shardfold.passes.planning.parts import Parts

_AXIS = re.compile(r"\s*([^\s=,]+)\s*=\s*([0-9]{1,12})\s*")


def parse_mesh(spec: str | Mapping[str, int]) -> Mesh:
    """Reads `data=8,model=4` or a mapping of that kind. The last axis varies fastest over the devices."""
    if isinstance(spec, str):
        matches = [_AXIS.fullmatch(entry) for entry in spec.split(",")]
        if not all(matches):
            raise ShardfoldError(f"cannot read the mesh {spec!r}; write it as data=8,model=4")
        sizes = [(match[1], int(match[2])) for match in matches if match]
    elif isinstance(spec, Mapping) and spec:
        sizes = list(spec.items())
    else:
        raise ShardfoldError(f"cannot read the mesh {spec!r}; give it as {{'data': 8, 'model': 4}}")
    for index, (name, size) in enumerate(sizes):
        if not (isinstance(name, str) and name.isprintable() and name) or name in dict(sizes[:index]):
            raise ShardfoldError(f"each mesh axis needs a name of its own, which {name!r} is not")
        check_device_count(size, f"the size of axis {name!r}")
    check_device_count(math.prod(size for _, size in sizes), "the size of the mesh")
    return Mesh.of_sizes(None, sizes)


def check_device_count(count: object, what: str) -> None:
    if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= MAX_DEVICES:
        raise ShardfoldError(f"{what} is {count!r}, but must be a whole number from 1 to {MAX_DEVICES:,}")


def shapes_for(devices: int, hardware: Hardware, name: str | None) -> list[Mesh]:
    """One axis, and then each shape of two that the hardware can form. Their order matters only where links differ."""
    slice_size = hardware.slice_size(devices)
    longest = max(math.isqrt(devices), slice_size if slice_size < devices else 0)
    minor_sizes = [size for size in range(2, int(longest) + 1) if devices % size == 0 and size < devices]
    grids = [Mesh.of_sizes(name, [("data", devices // size), ("model", size)]) for size in minor_sizes]
    return [Mesh.of_sizes(name, [("data", devices)]), *filter(hardware.can_form, grids)]


def with_parts_as_axes(parts: Parts) -> Parts:
    """On a mesh that has an axis for each part. The further pieces of `model` are called `model2` and so on."""
    stems = [part.name.rstrip("0123456789") for part in parts.parts]
    names = [stem + (str(n + 1) if (n := stems[:index].count(stem)) else "") for index, stem in enumerate(stems)]
    mesh = Mesh.of_sizes(parts.mesh.name, list(zip(names, parts.sizes)))
    return Parts(mesh, mesh.axes)


def names_axes(graph: Graph) -> bool:
    """Whether any annotation, or any manual computation, depends on the mesh's shape."""
    shardings = {value.sharding for value in graph.values()}
    is_named = any(sharding and (not sharding.is_empty or sharding.replicated) for sharding in shardings)
    return is_named or bool(graph.landmarks(ops.MANUAL_COMPUTATION))


def move_to_mesh(graph: Graph, mesh: Mesh) -> Mesh:
    """Puts all shardings on that mesh, under the name of the module's own. Returns it with that name."""
    present = main_mesh(graph)
    if present.axes == mesh.axes and present.name:
        return present
    if manual := graph.landmarks(ops.MANUAL_COMPUTATION):
        message = f"this manual computation is written for a mesh of {present}, so the mesh cannot become {mesh}"
        raise ShardfoldError(message, manual[0].location)
    name = present.name if present.name and present.axes else SymbolNamer(graph).claim("mesh")
    mesh = mesh._replace(name=name)

    def moved(sharding: Sharding) -> Sharding:
        for axis in (*sum(sharding.layout, ()), *sharding.replicated, *sharding.unreduced):
            if (whole := mesh.axis(axis.name)) is None or whole.size != axis.whole_size:
                raise ShardfoldError(
                    f'an annotation uses axis "{axis.name}" of size {axis.whole_size}, which the mesh {mesh} lacks;'
                    " keep that axis, or ignore the annotations"
                )
        return (
            sharding.replace(mesh=mesh, replicated=mesh.in_order(sharding.replicated))
            if sharding.mesh.axes
            else sharding
        )

    graph.map_shardings(moved)
    graph.meshes = {other: each for other, each in graph.meshes.items() if not each.axes} | {name: mesh}
    graph.source_shardings = dict.fromkeys(value.sharding for value in graph.values() if value.sharding)
    return mesh


def declare_mesh(graph: Graph, mesh: Mesh) -> None:
    """Updates the IR's mesh and device count. Unlike all else it edits the module, so it comes last."""
    if handle := graph.mesh_handles.get(mesh.name or ""):
        handle.attributes["mesh"] = mesh_attribute(mesh)
        handle.attributes["stablehlo.mesh"] = stablehlo_mesh_attribute(mesh)
    count = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), mesh.device_count)
    graph.module.attributes["mhlo.num_partitions"] = count
