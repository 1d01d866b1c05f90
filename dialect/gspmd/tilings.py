"""Finds meshes on which lists of devices are shardings.

A *grid* holds device ids. It has a dimension for each of the tensor's, and a last one for the replicas of a tile.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardfold.dialect.axes import Axes, Axis, total_size
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout

Grid = NDArray[np.int64]
_Run = tuple[int, int]
"""A stretch of the device order, by its stride and that of the next: one axis, or several adjacent ones."""


def derive_meshes(grids: Sequence[Grid], device_count: int) -> list[Mesh]:
    """Few unnamed meshes, with few axes, such that each grid has a layout on one. Shardings stop between meshes."""
    drafts: list[tuple[tuple[int, ...], set[int]]] = []
    for grid in grids:
        fresh = [((), {1, device_count}), (tuple(grid.flatten().tolist()), {1, device_count})]
        for order, cuts in [*drafts, *fresh]:
            runs = _runs(grid, order)
            if runs is not None and _is_chain(more := cuts.union(*itertools.chain(*runs))):
                if (order, cuts) not in drafts:
                    drafts.append((order, cuts))
                cuts.update(more)
                break
    return [_mesh_of(order, cuts) for order, cuts in drafts or [((), {1, device_count})]]


def layout_on(mesh: Mesh, grid: Grid) -> Layout | None:
    """The whole axes that split each dimension as the grid does, if the mesh has such."""
    runs = _runs(grid, mesh.device_ids)
    strides: dict[int, Axis] = {}
    stride = mesh.device_count
    for axis in mesh.axes:
        stride //= axis.size
        if axis.size > 1:
            strides[stride] = axis
    if runs is None or not {*strides, mesh.device_count}.issuperset(itertools.chain(*itertools.chain(*runs))):
        return None

    def axes_of(dim: list[_Run]) -> Axes:
        return tuple(axis for low, high in dim for stride, axis in strides.items() if low <= stride < high)

    return tuple(map(axes_of, runs))


def arrangement(mesh: Mesh, leading: Axes) -> tuple[list[int], list[int]]:
    """How to reshape and then transpose the mesh's devices so that those axes come first."""
    used = [axis for axis in leading if axis.size > 1]
    pieces: list[Axis] = []
    for whole in mesh.axes:
        cuts = {1, whole.size}.union(*[(axis.pre_size, axis.end) for axis in used if axis.name == whole.name])
        pieces += [Axis(whole.name, low, high // low, whole.size) for low, high in itertools.pairwise(sorted(cuts))]
    order = list(map(pieces.index, used))
    return [piece.size for piece in pieces], order + [index for index in range(len(pieces)) if index not in order]


def arranged_devices(mesh: Mesh, leading: Axes) -> Grid:
    sizes, order = arrangement(mesh, leading)
    return np.array(mesh.device_ids or range(mesh.device_count), np.int64).reshape(sizes).transpose(order).flatten()


def device_groups(mesh: Mesh, axes: Axes) -> Grid:
    """A row for each set of devices that differ only along those axes."""
    return np.ascontiguousarray(arranged_devices(mesh, axes).reshape(total_size(axes), -1).T)


def _runs(grid: Grid, order: tuple[int, ...]) -> list[list[_Run]] | None:
    """For each dimension, major first; None unless tiles are evenly strided through that order of devices."""
    positions = np.argsort(order)[grid] if order else grid
    firsts = positions.min(axis=-1)
    found = []
    for dim in range(firsts.ndim):
        line = np.moveaxis(firsts, dim, 0).reshape(grid.shape[dim], -1)[:, 0]
        runs: list[_Run] = []
        index, weight = np.zeros_like(positions), 1
        while len(line) > 1:
            stride = int(line[1])
            size = int(np.cumprod(line == np.arange(len(line)) * stride).sum())
            if size < 2 or len(line) % size:
                return None
            runs.insert(0, (stride, stride * size))
            index += positions // stride % size * weight
            line, weight = line[::size], weight * size
        if (np.moveaxis(index, dim, -1) != np.arange(grid.shape[dim])).any():
            return None
        found.append(runs)
    return found


def _is_chain(cuts: set[int]) -> bool:
    return all(high % low == 0 for low, high in itertools.pairwise(sorted(cuts)))


def _mesh_of(order: tuple[int, ...], cuts: set[int]) -> Mesh:
    sizes = [high // low for high, low in itertools.pairwise(sorted(cuts, reverse=True))]
    is_iota = order == tuple(range(len(order)))
    return Mesh.of_sizes(None, ((f"axis_{index}", size) for index, size in enumerate(sizes)), () if is_iota else order)
