"""The order of real devices in a mesh. Unlike the rest of this package, it imports JAX."""

from collections.abc import Sequence
from typing import Any

from jax.experimental import mesh_utils
from numpy.typing import NDArray

from shardfold.passes.cost.hardware.torus import split_slices


def slice_of(device: Any) -> int | None:
    """JAX says it only where there may be several."""
    return getattr(device, "slice_index", None)


def device_grid(shape: Sequence[int], devices: Sequence[Any]) -> NDArray[Any]:
    """The devices in JAX's order for a mesh of that shape. The outermost axes cross slices."""
    slices = len(set(map(slice_of, devices)))
    if slices == 1 or devices[0].platform != "tpu":  # GPUs are numbered slice by slice
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    crossed = split_slices(shape, slices)
    within = [size // count for size, count in zip(shape, crossed)]
    return mesh_utils.create_hybrid_device_mesh(within, crossed, devices, allow_split_physical_axes=True)
