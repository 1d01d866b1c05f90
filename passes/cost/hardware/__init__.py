"""Accelerators and their interconnects, and the modelled time of work on them."""

from shardfold.dialect.units import parse_bytes
from shardfold.passes.cost.hardware.files import DEFAULT_HARDWARE, find_hardware, presets
from shardfold.passes.cost.hardware.model import Hardware, Link

__all__ = ["DEFAULT_HARDWARE", "Hardware", "Link", "find_hardware", "parse_bytes", "presets"]
