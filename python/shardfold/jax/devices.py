"""Which hardware preset stands for JAX's devices."""

from collections.abc import Sequence
from typing import Any

from shardfold.passes.cost.hardware import DEFAULT_HARDWARE

# Parts of `device_kind`, the most specific first. A newer chip gets the nearest preset.
_PRESETS = {
    "tpu v5 lite": "tpu-v5e",
    "tpu v5e": "tpu-v5e",
    "tpu v4": "tpu-v4",
    "tpu v6": "tpu-v6e",
    "tpu": "tpu-v5p",
    "a100": "a100",
    "b200": "b200",
    "b300": "b200",
    "cpu": "cpu",
}


def hardware_of(devices: Sequence[Any]) -> str:
    if not devices:  # `jax.export` names none
        return DEFAULT_HARDWARE
    kind = devices[0].device_kind.lower()
    return next((preset for part, preset in _PRESETS.items() if part in kind), "h100")
