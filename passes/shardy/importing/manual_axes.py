"""Makes each manual computation's shardings mention all of its manual axes."""

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.nodes import Graph, ManualComputation, Value


def clean_up_manual_axes(graph: Graph) -> None:
    for op in graph.landmarks(ops.MANUAL_COMPUTATION):
        assert isinstance(op, ManualComputation)
        meshes = [sharding.mesh for sharding in (*op.in_shardings, *(r.sharding for r in op.results)) if sharding]
        if not meshes:
            if op.manual_axes and len(op.regions[0].ops) > 1:
                raise ShardfoldError(
                    f"'{op.name}' op has manual_axes when there are no in/out shardings and the body is not empty",
                    op.location,
                )
            continue
        mesh = next((mesh for mesh in meshes if not mesh.is_empty), meshes[0])
        if mesh.axes:
            op.manual_axes = tuple(axis.name for axis in mesh.axes if axis.name in op.manual_axes)
        for index, argument in enumerate(op.regions[0].arguments):
            op.in_shardings[index] = _completed(op.in_shardings[index], argument, mesh, op.manual_axes)
            argument.sharding = op.in_shardings[index].local(op.manual_axes)
        for result in op.results:
            assert result.sharding is not None
            result.sharding = _completed(result.sharding, result, mesh, op.manual_axes)


def _completed(sharding: Sharding, value: Value, mesh: Mesh, manual_axes: tuple[str, ...]) -> Sharding:
    """Being listed as replicated is what keeps an unmentioned manual axis out of the tensor."""
    mentioned = {axis.name for axes in (*sharding.layout, sharding.replicated, sharding.unreduced) for axis in axes}
    missing = [axis for axis in mesh.axes if axis.name in manual_axes and axis.name not in mentioned]
    if not value.type.is_tensor or not missing:
        return sharding
    own_mesh = mesh if sharding.mesh.is_empty else sharding.mesh
    return sharding.replace(mesh=own_mesh, replicated=mesh.in_order([*sharding.replicated, *missing]))
