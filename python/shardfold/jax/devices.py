"""What JAX's devices are, and how they are joined."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.cost.hardware import DEFAULT_HARDWARE, Hardware, find_hardware, presets
from shardfold.passes.cost.hardware.device_order import slice_of

# Patterns for a whole `device_kind`. A PCIe or NVL card, or a MIG part of one, is not the chip of that name.
_PRESETS = {
    r"cpu": "cpu",
    r"TPU v3": "tpu-v3",
    r"TPU v4": "tpu-v4",
    r"TPU v5(e| lite)": "tpu-v5e",
    r"TPU v5p?": "tpu-v5p",
    r"TPU v6(e| lite)": "tpu-v6e",
    r"TPU7x": "tpu7x",
    r"(NVIDIA|Tesla) T4": "t4",
    r"NVIDIA L4": "l4",
    r"(NVIDIA )?A100-SXM4-40GB": "a100-40gb",
    r"(NVIDIA )?A100-SXM4-80GB": "a100",
    r"NVIDIA H100( 80GB HBM3)?": "h100",
    r"NVIDIA H200( 141GB HBM3e)?": "h200",
    r"NVIDIA B200": "b200",
    r"NVIDIA GB200": "gb200",
    r"(AMD Instinct )?MI300X( OAM| VF)?": "mi300x",
}


def hardware_of(devices: Sequence[Any], spec: Any = None) -> Hardware:
    """The devices' chip, topology and slices. What a `spec`, as for `find_hardware`, says of those comes first."""
    if not devices:  # `jax.export` names none
        return find_hardware(spec or DEFAULT_HARDWARE)
    hardware = find_hardware(spec or preset_of(devices[0].device_kind))
    sizes = _slice_sizes(devices)
    is_described = hardware.topology or hardware.slices
    if is_described or devices[0].platform != hardware.back_end or hardware.back_end == "cpu" or not sizes:
        return hardware
    size = len(devices) // len(sizes)
    hardware = dataclasses.replace(hardware, slices=len(sizes), domain_size=max(hardware.domain_size, size))
    if hardware.interconnect == "torus":
        coordinates = np.array([device.coords for device in devices if slice_of(device) == slice_of(devices[0])])
        topology = (np.ptp(coordinates, axis=0) + 1).tolist()
        if math.prod(topology) * hardware.devices_per_chip == size:  # else they are scattered over the torus
            return find_hardware(hardware, topology)
    return hardware


def preset_of(kind: str) -> str:
    for pattern, preset in _PRESETS.items():
        if re.fullmatch(pattern, kind, re.IGNORECASE):
            return preset
    raise ShardfoldError(
        f'no preset describes the device {kind!r}; give hardware="FILE.toml" with its flops, memory, memory_bandwidth'
        f' and link_bandwidth, and base = "NAME" of the nearest preset: {", ".join(presets())}'
    )


def _slice_sizes(devices: Sequence[Any]) -> list[int]:
    """Empty if the slices are unequal, or if GPUs do not say theirs."""
    sizes = Counter(map(slice_of, devices))
    is_known = devices[0].platform == "tpu" or None not in sizes
    return list(sizes.values()) if is_known and len(set(sizes.values())) == 1 else []
