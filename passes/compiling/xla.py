"""Drives XLA's compilers. They may abort the process, and importing JAX is slow."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc
from jax.extend.backend import get_compile_options
from jaxlib import lapack, xla_client

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.passes.compiling.targets import SCHEDULED_SHARE, compiler_name, gpu_description
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.hardware.device_order import device_grid

# Machine code is never run, so it need not be good.
_UNOPTIMIZED_CODE = {"xla_backend_optimization_level": 0}
_FLAGS: Mapping[str, Mapping[str, Any]] = {
    "cpu": _UNOPTIMIZED_CODE,
    # Tuning needs a device. It mostly chooses cuBLAS over Triton, so that is the nearer default.
    "gpu": {**_UNOPTIMIZED_CODE, "xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
    "tpu": {},
}


def compile_without_devices(module: ir.Module, hardware: Hardware, mesh: Mesh, memory: float | None) -> Any:
    """jaxlib's executable. The GPU scheduler aims to stay under `memory`, if there is one."""
    try:
        devices = _devices(hardware, mesh, memory)
        options = partitioning_options(devices, _FLAGS[hardware.back_end])
        client = devices[0].client
        # jaxlib 0.10 cannot compile for CPUs without loading.
        compile = client.compile_and_load if hardware.back_end == "cpu" else client.compile
        return compile(module, xla_client.DeviceList(tuple(devices)), options)
    except jax.errors.JaxRuntimeError as error:
        reason = str(error).strip().partition("\n")[0][:500]
        raise ShardfoldError(f"{compiler_name(hardware)} cannot compile the module: {reason}") from None


def partitioning_options(devices: Sequence[Any], flags: Mapping[str, Any]) -> Any:
    """As `jax.jit` sets them. `flags` are XLA's debug options."""
    options = get_compile_options(1, len(devices), np.array([devices]), env_options_overrides=dict(flags))
    build = options.executable_build_options
    build.use_spmd_partitioning = build.use_shardy_partitioner = True
    build.allow_spmd_sharding_propagation_to_output = [True]
    return options


@functools.cache
def cpu_devices(count: int) -> list[Any]:
    """Of a client of their own, so that JAX's devices and flags play no part."""
    # JAX loads LAPACK when it lowers a call of it, and a call without that crashes.
    lapack.prepare_lapack_call("getrf_ffi", np.dtype(np.float32))  # type: ignore[no-untyped-call]
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return list(client.devices())


def held_bytes(executable: Any) -> int:
    """Arguments, results and temporaries of one device."""
    stats = executable.get_compiled_memory_stats()
    lasting = stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
    return int(lasting + stats.temp_size_in_bytes)


def _devices(hardware: Hardware, mesh: Mesh, memory: float | None) -> list[Any]:
    count = mesh.device_count
    if hardware.back_end == "cpu":
        return cpu_devices(count)
    size = int(hardware.slice_size(count))
    slices = math.ceil(count / size)
    if hardware.back_end == "gpu":
        description = gpu_description(hardware, memory / SCHEDULED_SHARE if memory else hardware.memory)
        cluster = get_topology_desc("cluster", "cuda", target_config=description, topology=f"{slices}x1x{size}")
        return cluster.devices[:count]
    shape = "x".join(map(str, hardware.topology_for(count)))
    pod = get_topology_desc(f"{hardware.compiler_target}:{shape}", "tpu", num_slices=slices)
    return list(device_grid([axis.size for axis in mesh.axes], pod.devices[:count]).flat)
