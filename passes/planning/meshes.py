"""The meshes that `plan` starts from, and how a module moves to one."""

import itertools
import math
import re
from collections.abc import Mapping

from shardfold.dialect.attributes import mesh_attribute, stablehlo_mesh_attribute
from shardfold.dialect.axes import Axis
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.graph.functions import SymbolNamer
from shardfold.passes.graph.limits import MAX_DEVICES
from shardfold.passes.graph.nodes import Graph, ManualComputation
from shardfold.passes.graph.program import main_mesh
from shardfold.passes.planning.manual import manual_axes_on, manual_computations, numbers_devices
from shardfold.passes.planning.parts import Parts
from shardfold.passes.shardy.xla_view import inline_calls

_AXIS = re.compile(r"\s*([^\s=,]+)\s*=\s*([0-9]{1,12})\s*")


class MeshRefused(ShardfoldError):
    """The module is written for another."""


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


def check_device_count(count: object, what: str) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= MAX_DEVICES:
        raise ShardfoldError(f"{what} is {count!r}, but must be a whole number from 1 to {MAX_DEVICES:,}")
    return count


def meshes_to_try(graph: Graph, hardware: Hardware, mesh: Mesh | None, devices: int | None) -> list[Mesh]:
    """Moves the graph to the first of them."""
    own = main_mesh(graph)
    if devices and not names_axes(graph):
        line = move_to_mesh(graph, _shapes_for(devices, hardware, None)[0])
        return _shapes_for(devices, hardware, line.name)
    if devices and devices != own.device_count:
        if _is_annotated(graph):
            raise MeshRefused(
                f"the annotations are for a mesh of {own}, and not for {devices} devices; give a mesh that has their"
                " axes, or ignore the annotations"
            )
        mesh = _around_manual_axes(graph, own, devices)
    if not (mesh or own.axes):
        raise ShardfoldError("the module has no mesh; give one, such as --mesh data=8,model=4, or --devices 32")
    return [move_to_mesh(graph, mesh or own)]


def _around_manual_axes(graph: Graph, own: Mesh, devices: int) -> Mesh:
    computations = manual_computations(graph)
    names = {name for op in computations for name in op.manual_axes}
    kept = Mesh(None, tuple(axis for axis in own.axes if axis.name in names and axis.size > 1))
    if devices % kept.device_count:
        message = f"manual computations such as this are written for {kept}, which {devices} devices cannot form"
        raise MeshRefused(message, computations[0].location)
    name = next(each for each in map("data{}".format, itertools.chain([""], itertools.count(2))) if each not in names)
    rest = [Axis.whole(name, size)] if (size := devices // kept.device_count) > 1 else []
    return Mesh(None, (*rest, *kept.axes))


def _shapes_for(devices: int, hardware: Hardware, name: str | None) -> list[Mesh]:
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
    return bool(manual_computations(graph)) or _is_annotated(graph)


def _is_annotated(graph: Graph) -> bool:
    """Apart from the boundaries of manual computations."""
    apart = {value for op in manual_computations(graph) for value in (*op.results, *op.regions[0].arguments)}
    shardings = {value.sharding for value in graph.values() if value not in apart}
    return any(sharding and (not sharding.is_empty or sharding.replicated) for sharding in shardings)


def _move_manual_computation(op: ManualComputation, present: Mesh, mesh: Mesh) -> None:
    if numbers_devices(op):
        message = f"this manual computation names devices of the mesh {present}, so the mesh cannot become {mesh}"
        raise MeshRefused(message, op.location)
    for axis in present.axes:
        if axis.name in op.manual_axes and axis.size > 1 and axis not in mesh.axes:
            message = f'this manual computation is written for axis "{axis.name}" of size {axis.size}'
            raise MeshRefused(f"{message}, which the mesh {mesh} lacks", op.location)
    op.manual_axes = manual_axes_on(op, present, mesh)


def move_to_mesh(graph: Graph, mesh: Mesh) -> Mesh:
    """Puts all shardings on that mesh, under the name of the module's own. Returns it with that name."""
    present = main_mesh(graph)
    if present.axes == mesh.axes and present.name:
        return present
    if manual_computations(graph):
        inline_calls(graph)
    for op in manual_computations(graph):
        _move_manual_computation(op, present, mesh)
    name = present.name if present.name and present.axes else SymbolNamer(graph).claim("mesh")
    mesh = mesh._replace(name=name)

    def moved(sharding: Sharding) -> Sharding:
        sharding = sharding.without(lambda axis: axis.whole_size == 1 and axis not in mesh.axes)
        for axis in (*sum(sharding.layout, ()), *sharding.replicated, *sharding.unreduced):
            if (whole := mesh.axis(axis.name)) is None or whole.size != axis.whole_size:
                raise MeshRefused(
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
