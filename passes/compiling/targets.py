"""What each of XLA's compilers needs installed, and how a GPU is described to it."""

from importlib import metadata
from typing import NamedTuple

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.cost.hardware import Hardware

SCHEDULED_SHARE = 0.8
"""The GPU scheduler aims to stay under this share of the memory, and rematerializes above it."""


class _Architecture(NamedTuple):
    """Of the data-centre card that has it."""

    capability: tuple[int, int]
    cores: int
    units_per_core: int
    threads_per_core: int
    shared_kib_per_core: int
    cache_mib: int
    clock_ghz: float


_GPUS = {
    "sm_75": _Architecture((7, 5), 40, 64, 1024, 64, 4, 1.59),
    "sm_80": _Architecture((8, 0), 108, 64, 2048, 164, 40, 1.41),
    "sm_89": _Architecture((8, 9), 58, 128, 1536, 100, 48, 2.04),
    "sm_90": _Architecture((9, 0), 132, 128, 2048, 228, 50, 1.98),
    "sm_100": _Architecture((10, 0), 148, 128, 2048, 228, 126, 1.965),
}


def compiler_name(hardware: Hardware) -> str:
    return f"XLA's {hardware.back_end.upper()} compiler"


def require_compiler(hardware: Hardware) -> None:
    """Raises, with what to do, unless this machine can compile for that hardware."""
    start = f"compiling for {hardware.name} needs"
    if hardware.back_end == "gpu":
        if hardware.compiler_target not in _GPUS:
            raise ShardfoldError(
                f"{start} an NVIDIA compiler_target in a hardware file, one of {', '.join(_GPUS)}; no other GPU's"
                " compiler is supported"
            )
        if _version("jax-cuda13-plugin") != _version("jaxlib"):
            raise ShardfoldError(f'{start} {compiler_name(hardware)}: pip install ".[gpu]", on Linux with Python 3.12+')
    elif hardware.back_end == "tpu":
        if not hardware.compiler_target:
            raise ShardfoldError(f'{start} a compiler_target in its hardware file, such as "v5p"')
        if not (_version("libtpu") or _version("libtpu-nightly")):
            raise ShardfoldError(f'{start} libtpu: pip install "jax[tpu]=={_version("jax")}"')


def gpu_description(hardware: Hardware, memory_bytes: float) -> str:
    """The text of a `GpuTargetConfigProto`."""
    gpu = _GPUS[hardware.compiler_target]
    (major, minor), shared = gpu.capability, gpu.shared_kib_per_core * 1024
    reserved = 1024 * (major >= 8)
    features = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
    most = 2**60  # the fields are integers, and our figures may be unlimited
    return f"""
        platform_name: "CUDA"
        device_description_str: "{hardware.compiler_target}"
        gpu_device_info {{
          cuda_compute_capability {{ major: {major} minor: {minor} feature_extension: {features} }}
          core_count: {gpu.cores} fpus_per_core: {gpu.units_per_core} clock_rate_ghz: {gpu.clock_ghz}
          device_memory_size: {int(min(memory_bytes, most))} l2_cache_size: {gpu.cache_mib << 20}
          memory_bandwidth: {int(min(hardware.memory_bandwidth, most))}
          shared_memory_per_core: {shared} shared_memory_per_block: 49152
          shared_memory_per_block_optin: {shared - reserved} reserved_shared_memory_per_block: {reserved}
          threads_per_core_limit: {gpu.threads_per_core} threads_per_block_limit: 1024 threads_per_warp: 32
          max_blocks_per_multiprocessor: {gpu.threads_per_core // 64}
          registers_per_core_limit: 65536 registers_per_block_limit: 65536
          block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
          thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64 device_address_bits: 64
          device_interconnect_info {{ active_links: {18 * (major >= 9)} }}
          driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
          dnn_version: "9.12.0" cub_version: "3.0.0"
        }}"""


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
