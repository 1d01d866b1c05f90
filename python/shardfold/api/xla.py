"""Compiles and runs a module with XLA, on virtual CPU devices of its own. JAX's devices and flags play no part.

XLA may abort the process on a module in the `sdy` form: export it first.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client
from numpy.typing import NDArray

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.factors import Shape
from shardfold.dialect.io.writing import to_bytecode
from shardfold.passes.compiling.xla import cpu_devices, held_bytes, partitioning_options

Array = NDArray[Any]


class Executable:
    def __init__(self, loaded: Any, devices: Sequence[Any], result_shapes: Sequence[Shape]) -> None:
        self.loaded = loaded  # jaxlib's
        self._devices, self._result_shapes = devices, result_shapes

    @property
    def hlo(self) -> str:
        """One device's program, partitioned and optimized."""
        return str(self.loaded.hlo_modules()[0].to_string())

    @property
    def memory_bytes(self) -> int:
        """Arguments, results and temporaries of one device."""
        return held_bytes(self.loaded)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Takes and gives whole arrays, which it splits and joins as the program's shardings say."""
        out_shardings = self.loaded.get_output_shardings() or [None] * len(self._result_shapes)
        try:
            with jax.enable_x64(True):  # or JAX would narrow 64-bit arrays
                return list(map(self._join, self.start(self.placed(inputs)), self._result_shapes, out_shardings))
        except jax.errors.JaxRuntimeError as error:
            raise ShardfoldError(f"XLA cannot run the module: {error}") from None

    def placed(self, inputs: Sequence[Array]) -> list[jax.Array]:
        return list(map(self._split, inputs, self.loaded.get_parameter_shardings() or [None] * len(inputs)))

    def start(self, placed: list[jax.Array]) -> list[list[jax.Array]]:
        """Each result, as each device's piece of it."""
        return list(self.loaded.execute_sharded(placed).disassemble_into_single_device_arrays())

    def _split(self, array: Array, sharding: Any) -> jax.Array:
        shape, tiles = _tiles(sharding, array.shape, len(self._devices))
        pieces = []
        for device, tile in zip(self._devices, tiles):
            piece = np.zeros(shape, array.dtype)  # the last tiles of an uneven split are padded
            piece[_leading(array[tile].shape)] = array[tile]
            pieces.append(jax.device_put(piece, device))
        # The executable looks only at the buffers, so any sharding of this shard shape will do.
        carrier = jax.NamedSharding(jax.sharding.Mesh(self._devices, "devices"), jax.P())  # type: ignore[no-untyped-call]
        return jax.make_array_from_single_device_arrays(shape, carrier, pieces)

    def _join(self, pieces: Sequence[jax.Array], shape: Shape, sharding: Any) -> Array:
        array = np.empty(shape, pieces[0].dtype)
        tiles = _tiles(sharding, shape, len(pieces))[1]
        # Backwards, so that of several replicas the first device's counts, as in JAX.
        for piece, tile in reversed(list(zip(pieces, tiles))):
            array[tile] = np.asarray(piece)[_leading(array[tile].shape)]
        return array


def compile_module(module: ir.Module, device_count: int, flags: Mapping[str, Any] | None = None) -> Executable:
    """`flags` are XLA's debug options, such as `{"xla_dump_to": directory}`."""
    devices = cpu_devices(device_count)
    options = partitioning_options(devices, flags or {})
    main: Any = ir.SymbolTable(module.operation)["main"]
    function_type = main.attributes["function_type"].value
    try:
        loaded = devices[0].client.compile_and_load(to_bytecode(module), xla_client.DeviceList(tuple(devices)), options)
    except jax.errors.JaxRuntimeError as error:
        raise ShardfoldError(f"XLA cannot compile the module: {error}") from None
    return Executable(loaded, devices, [tuple(result.shape) for result in function_type.results])


def _tiles(sharding: Any, shape: Shape, device_count: int) -> tuple[Shape, list[tuple[Any, ...]]]:
    """The shape of a tile, and the index of each device's. The ellipsis keeps a scalar an array."""
    parsed = sharding and xla_client.HloSharding.from_proto(sharding)
    if not parsed or not parsed.is_tiled():
        return shape, [(...,)] * device_count
    grid = parsed.tile_assignment_dimensions()
    sizes = tuple(-(-size // count) for size, count in zip(shape, grid))
    tiles = {
        device: (*(slice(at * size, (at + 1) * size) for at, size in zip(position, sizes)), ...)
        for device, position in zip(parsed.tile_assignment_devices(), np.ndindex(*grid))
    }
    return sizes, [tiles[device] for device in range(device_count)]


def _leading(shape: Shape) -> tuple[slice, ...]:
    return tuple(map(slice, shape))
