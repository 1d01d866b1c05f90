"""Our shardings as JAX's."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.hardware.device_order import device_grid


def named_sharding(
    sharding: Sharding, mesh: jax.sharding.Mesh | AbstractMesh | Sequence[Any] | None = None
) -> NamedSharding:
    """The sharding that puts the same data on each device. Open dimensions count as closed.

    JAX has no sub-axes, so an axis of which the sharding uses a part is split: `x` becomes `x.0` and `x.1`.

    Args:
        sharding: Ours.
        mesh: A JAX mesh with the same axes, abstract or not, or the devices to make one of. By default `jax.devices()`.

    Raises:
        ShardfoldError: The mesh differs, there are too few devices, or the sharding has unreduced axes.
    """
    if sharding.unreduced:
        raise ShardfoldError(f"{sharding} describes partial results, which no array can be placed as")
    if not isinstance(mesh, jax.sharding.Mesh | AbstractMesh):
        mesh = _mesh_of(sharding.mesh, jax.devices() if mesh is None else mesh)
    elif list(mesh.shape.items()) != [(axis.name, axis.size) for axis in sharding.mesh.axes]:
        raise ShardfoldError(f"the sharding is for a mesh of {sharding.mesh}, and not of {dict(mesh.shape)}")
    names = sharding.mesh.piece_names([axis for axes in sharding.layout for axis in axes])
    if len(names) > len(mesh.shape):
        types = dict(zip(mesh.axis_names, mesh.axis_types))
        shape, kinds = tuple(part.size for part in names), tuple(types[part.name] for part in names)
        if isinstance(mesh, AbstractMesh):
            mesh = AbstractMesh(shape, tuple(names.values()), kinds)
        else:
            mesh = jax.sharding.Mesh(mesh.devices.reshape(shape), tuple(names.values()), kinds)
    dims = [tuple(names[part] for axis in axes for part in names if axis.contains(part)) for axes in sharding.layout]
    return NamedSharding(mesh, PartitionSpec(*(dim or None for dim in dims)))  # type: ignore[no-untyped-call]


def _mesh_of(mesh: Mesh, devices: Sequence[Any]) -> jax.sharding.Mesh:
    ids = mesh.device_ids or range(mesh.device_count)
    if max(ids) >= len(devices):
        raise ShardfoldError(f"the mesh ({mesh}) needs {max(ids) + 1} devices, and there are {len(devices)}")
    members, shape = [devices[index] for index in ids], [axis.size for axis in mesh.axes]
    grid = np.reshape(members, shape) if mesh.device_ids else device_grid(shape, members)
    return jax.sharding.Mesh(grid, tuple(axis.name for axis in mesh.axes))


def shardings_like(
    tree: Any, placed: Sequence[tuple[Sharding | None, str | None]], mesh: jax.sharding.Mesh | AbstractMesh
) -> Any:
    """`placed` has the sharding and the memory kind of each of main's arguments, or of each result."""
    leaves, structure = jax.tree.flatten(tree)
    named = []
    # Tokens come before the arrays, and a random key has a last dimension that JAX does not show.
    for leaf, (sharding, kind) in zip(leaves, placed[len(placed) - len(leaves) :]):
        spec = list(named_sharding(sharding, mesh).spec) if sharding and not sharding.is_empty else []
        spec = [*spec, *[None] * jax.numpy.ndim(leaf)][: jax.numpy.ndim(leaf)]
        # As JAX spells results. With another spelling, a step that takes its own result would be compiled twice.
        while spec and spec[-1] is None and not mesh.explicit_axes:
            spec.pop()
        named.append(NamedSharding(mesh, PartitionSpec(*spec), memory_kind=kind))  # type: ignore[no-untyped-call]
    return jax.tree.unflatten(structure, named)


def mesh_in_context() -> jax.sharding.Mesh | AbstractMesh | None:
    meshes = jax.sharding.get_mesh(), jax.sharding.get_abstract_mesh()
    return next((mesh for mesh in meshes if not mesh.empty), None)
