"""GShard's three annotations, for JAX arrays. None changes an array's shape or values.

They use the mesh of `jax.set_mesh`. Without one they share a mesh of all devices, with an axis per prime factor.
"""

# mypy: allow-untyped-calls

from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd.tilings import Grid, derive_meshes, layout_on
from shardfold.dialect.mesh import Mesh

__all__ = ["replicate", "shard", "split"]


def replicate(tensor: jax.Array) -> jax.Array:
    """Every device holds the whole tensor."""
    return _constrain(tensor, np.arange(_current_mesh().size).reshape((1,) * tensor.ndim + (-1,)))


def split(tensor: jax.Array, split_dimension: int, num_partitions: int | None = None) -> jax.Array:
    """Cuts one dimension into equal pieces, by default one per device. With fewer, neighbours share a piece."""
    count = _current_mesh().size
    pieces = count if num_partitions is None else num_partitions
    if not -tensor.ndim <= split_dimension < tensor.ndim:
        raise ShardfoldError(f"cannot split dimension {split_dimension} of a tensor of shape {tensor.shape}")
    if pieces < 1 or count % pieces:
        raise ShardfoldError(f"cannot spread {pieces} pieces evenly over {count} devices")
    shape = [1] * tensor.ndim
    shape[split_dimension] = pieces
    return _constrain(tensor, np.arange(count).reshape(*shape, -1))


def shard(tensor: jax.Array, device_assignment: ArrayLike) -> jax.Array:
    """Cuts the tensor into a grid of the assignment's shape, and puts each piece on the device that it names."""
    assignment, count = np.asarray(device_assignment), _current_mesh().size
    if assignment.ndim != tensor.ndim:
        raise ShardfoldError(f"the device assignment has rank {assignment.ndim}, but the tensor has {tensor.ndim}")
    if sorted(assignment.flatten().tolist()) != list(range(count)):
        raise ShardfoldError(f"the device assignment must list each device from 0 to {count - 1} once")
    return _constrain(tensor, assignment.astype(np.int64)[..., None])


def _current_mesh() -> Any:
    if not (mesh := jax.sharding.get_abstract_mesh()).empty:
        return mesh
    sizes, rest = [], jax.device_count()
    while rest > 1:
        sizes.append(next(factor for factor in range(2, rest + 1) if rest % factor == 0))
        rest //= sizes[-1]
    return jax.sharding.Mesh(np.reshape(jax.devices(), sizes), [f"axis_{index}" for index in range(len(sizes))])


def _constrain(tensor: jax.Array, grid: Grid) -> jax.Array:
    mesh = _current_mesh()
    layout = layout_on(Mesh.of_sizes(None, mesh.shape.items()), grid)
    if layout is None:  # shardings will not propagate between this mesh and the other
        (own,) = derive_meshes([grid], grid.size)
        layout = layout_on(own, grid) or ()
        sizes, names = tuple(axis.size for axis in own.axes), tuple(axis.name for axis in own.axes)
        mesh = jax.sharding.Mesh(np.take(jax.devices(), own.device_ids or range(grid.size)).reshape(sizes), names)
    spec = jax.P(*[tuple(axis.name for axis in axes) or None for axes in layout])
    constrained: jax.Array = jax.lax.with_sharding_constraint(tensor, jax.NamedSharding(mesh, spec))
    return constrained
