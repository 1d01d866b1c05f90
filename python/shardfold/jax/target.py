"""What a program is lowered for, when its devices may not be at hand."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from shardfold.dialect.diagnostics import python_warning
from shardfold.jax.devices import hardware_of, preset_of
from shardfold.passes.cost.hardware import DEFAULT_HARDWARE, Hardware, find_hardware

_USUAL_PRESETS = {"cpu": "cpu", "cuda": "h100", "rocm": "mi300x", "tpu": DEFAULT_HARDWARE}


class Target(NamedTuple):
    device_count: int
    platform: str  # as JAX's lowering names it
    local_devices: Sequence[Any]  # those that JAX has, which may be too few or of another platform
    mesh: Any = None  # an AbstractMesh may name a kind of device

    def hardware(self, spec: Any) -> Hardware:
        """What the user's `spec` leaves open comes from the devices, or failing that from the platform."""
        devices = [device for device in self.local_devices if device.platform == back_end_of(self.platform)]
        if len(devices) >= self.device_count:
            return hardware_of(devices[: self.device_count], spec)
        if spec:
            return find_hardware(spec)
        named = getattr(self.mesh, "abstract_device", None)
        # The abstract twin of a mesh of local devices names those, whatever the program is lowered for.
        if named and (self.platform == "cpu" or named.device_kind != "cpu"):
            return find_hardware(preset_of(named.device_kind))
        if devices:
            return find_hardware(preset_of(devices[0].device_kind))
        preset = _USUAL_PRESETS.get(self.platform, DEFAULT_HARDWARE)
        python_warning(f"no {self.platform} device is at hand, so {preset} was assumed; hardware= names another", None)
        return find_hardware(preset)


def compiled_form() -> str:
    """The form of module that JAX hands to XLA."""
    return "xla" if jax.config.jax_use_shardy_partitioner else "gspmd"


def platform_of(hardware: Hardware) -> str:
    return "cuda" if hardware.back_end == "gpu" else hardware.back_end


def back_end_of(platform: str) -> str:
    return "gpu" if platform in ("cuda", "rocm") else platform
