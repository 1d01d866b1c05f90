"""What a manual computation leaves for a plan to choose."""

from shardfold.dialect import ops
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Dim, Sharding
from shardfold.passes.graph.nodes import Call, Graph, ManualComputation, Op

_DEVICE_NUMBERS = ops.STABLEHLO_COLLECTIVES | {"stablehlo.partition_id", "stablehlo.replica_id"}


def manual_computations(graph: Graph) -> list[ManualComputation]:
    return [op for op in graph.landmarks(ops.MANUAL_COMPUTATION) if isinstance(op, ManualComputation)]


def is_manual(op: Op) -> bool:
    """Whether it stands inside a manual computation."""
    return any(isinstance(outer, ManualComputation) for outer in op.ancestors())


def has_own_partitioner(op: Op) -> bool:
    """Whether it is a `custom_partitioning` call, whose callback may refuse layouts that its rule allows."""
    return op.signature.label == "@CustomSPMDPartitioning"


def boundary_shardings(op: ManualComputation) -> list[Sharding]:
    return [*op.in_shardings, *(result.sharding for result in op.results if result.sharding)]


def is_open(op: ManualComputation) -> bool:
    """Whether plans choose how it uses the axes that are not manual. If not, it stays as propagation leaves it."""
    manual = {
        name for each in (op, *op.ancestors()) if isinstance(each, ManualComputation) for name in each.manual_axes
    }
    axes = {axis for sharding in boundary_shardings(op) for axis in sharding.mesh.axes}
    return any(axis.size > 1 and axis.name not in manual for axis in axes) and not any(
        isinstance(inner, Call) or inner.name in ops.SDY_COLLECTIVES or has_own_partitioner(inner)
        for inner in op.regions[0].walk()
    )


def frozen_ops(graph: Graph) -> set[Op]:
    """Those in manual computations that are not open."""
    return {inner for op in manual_computations(graph) if not is_open(op) for inner in op.regions[0].walk()}


def open_free_axes(op: ManualComputation) -> None:
    """Forgets what its shardings say of the axes that are not manual."""

    def opened(sharding: Sharding) -> Sharding:
        manual = sharding.without(lambda axis: axis.name not in op.manual_axes)
        return sharding if sharding.unreduced else manual.replace(dims=[Dim(axes, False) for axes in manual.layout])

    op.in_shardings = list(map(opened, op.in_shardings))
    for argument, sharding in zip(op.regions[0].arguments, op.in_shardings):
        argument.sharding = sharding.local(op.manual_axes)
    for result in op.results:
        result.sharding = result.sharding and opened(result.sharding)


def numbers_devices(op: ManualComputation) -> bool:
    """Whether its body may depend on which device it runs on, as collectives and kernels that communicate do."""
    return any(
        inner.name in _DEVICE_NUMBERS
        or isinstance(inner, Call)
        or "has_communication" in str(inner.signature.attributes.get("backend_config"))
        for inner in op.regions[0].walk()
    )


def manual_axes_on(op: ManualComputation, old: Mesh, new: Mesh) -> tuple[str, ...]:
    """Further axes are free, unless there is a kernel, which may need all of them to be manual."""
    has_kernel = any(inner.name == ops.CUSTOM_CALL for inner in op.regions[0].walk())
    takes_all = has_kernel and not is_manual(op) and all(axis.name in op.manual_axes for axis in old.axes)
    return tuple(axis.name for axis in new.axes if takes_all or (axis.name in op.manual_axes and axis in old.axes))
