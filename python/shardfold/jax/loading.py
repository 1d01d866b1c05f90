"""`shardfold.jax.load_plan`, and what every plan offers to JAX."""

# mypy: allow-untyped-calls

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh

from shardfold.api import plans
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.sharding import Sharding
from shardfold.jax.shardings import mesh_in_context, named_sharding, shardings_like
from shardfold.passes.planning.saved.json_form import read_plan
from shardfold.passes.planning.saved.records import PlanRecord


class PlanOnMesh(plans.Keepable):
    """What `jit(plan=...)` takes."""

    mesh: Mesh | AbstractMesh  # abstract if its devices are not at hand

    def shardings_of(self, *args: Any) -> tuple[Any, ...]:
        """A pytree of `NamedSharding` for each of the function's arguments, which may be `jax.ShapeDtypeStruct`s."""
        tensors = [tensor for tensor in self.record.arguments if "token" not in tensor.type]
        if (count := len(jax.tree.leaves(args))) != len(tensors):
            raise ShardfoldError(f"the plan is for another program: it takes {len(tensors)} arrays, and not {count}")
        placed = [(Sharding.of_layout(self.record.mesh, tensor.layout), tensor.memory_kind) for tensor in tensors]
        return tuple(shardings_like(args, placed, self.mesh))

    def place(self, *args: Any) -> tuple[Any, ...]:
        """The function's arguments, put on the devices as the plan says."""
        if isinstance(self.mesh, AbstractMesh):
            raise ShardfoldError(f"the plan's {self.mesh.size} devices are not at hand; JAX has {jax.device_count()}")
        return tuple(jax.device_put(args, self.shardings_of(*args)))


@dataclass(frozen=True, repr=False)
class LoadedPlan(plans.LoadedPlan, PlanOnMesh):
    mesh: Mesh | AbstractMesh


def load_plan(path: str | os.PathLike[str], mesh: Mesh | AbstractMesh | Sequence[Any] | None = None) -> LoadedPlan:
    """Reads a plan file, for `shardfold.jax.jit(fun, plan=...)`.

    Args:
        path: From `plan.save` or `--save-plan`.
        mesh: A mesh with the plan's axes, or the devices to make one of. By default that of `jax.set_mesh`; else one
            of `jax.devices()`, or an abstract one if they are too few.

    Raises:
        ShardfoldError: The file cannot be read, is damaged or is of a later version; or the mesh has other axes.
    """
    record = read_plan(path)
    return LoadedPlan(record, _mesh_for(record, mesh_in_context() if mesh is None else mesh))


def _mesh_for(record: PlanRecord, given: Mesh | AbstractMesh | Sequence[Any] | None) -> Mesh | AbstractMesh:
    names, sizes = tuple(axis.name for axis in record.mesh.axes), tuple(axis.size for axis in record.mesh.axes)
    explicit = record.tracing.explicit_axes if record.tracing else ()
    kinds = tuple(AxisType.Explicit if name in explicit else AxisType.Auto for name in names)
    if given is None and record.mesh.device_count > jax.device_count():
        return AbstractMesh(sizes, names, kinds)
    mesh = named_sharding(Sharding.empty(record.mesh, 0), given).mesh
    return mesh if mesh is given or not isinstance(mesh, Mesh) else Mesh(mesh.devices, names, kinds)
