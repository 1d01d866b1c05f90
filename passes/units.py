"""Writes quantities for people: three significant digits, with decimal prefixes."""

import math
from collections.abc import Sequence


def format_bytes(count: float) -> str:
    """Such as `512 B` or `1.07 GB`."""
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB", "EB"))


def format_flops(count: float) -> str:
    """Such as `4.12 TFLOP`."""
    return _scaled(count, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"))


def format_seconds(seconds: float) -> str:
    """Such as `870 us` or `1.25 s`."""
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s")) if seconds else "0 s"


def _scaled(amount: float, units: Sequence[str]) -> str:
    """Each unit is a thousand times the one before."""
    if math.isinf(amount):
        return "unlimited"
    power = 0
    while abs(amount) >= 999.5 and power < len(units) - 1:
        amount, power = amount / 1000, power + 1
    return f"{amount:.3g} {units[power]}" if abs(amount) < 999.5 else f"{amount:,.0f} {units[power]}"
