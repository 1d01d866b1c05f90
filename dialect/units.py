"""Quantities as people write them. Ours have three significant digits and decimal prefixes."""

import math
import re
from collections.abc import Sequence

from shardfold.dialect.diagnostics import ShardfoldError

_BYTES = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e\+?\d{1,2})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(r"\s*(\d*\.?\d+(?:e[+-]?\d{1,2})?)\s*(?:([nuµm]?)s)?\s*")


def format_bytes(count: float) -> str:
    """Such as `512 B` or `1.07 GB`."""
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB", "EB"))


def format_flops(count: float) -> str:
    """Such as `4.12 TFLOP`."""
    return _scaled(count, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"))


def format_seconds(seconds: float) -> str:
    """Such as `870 us` or `1.25 s`."""
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s")) if seconds else "0 s"


def parse_bytes(amount: str | float) -> float:
    """Reads `80GB`, `1.5GiB` or a plain number of bytes."""
    match = _BYTES.fullmatch(str(amount).replace("_", ""))
    if not match or not 0 < float(match[1]) < math.inf:
        raise ShardfoldError(f"cannot read {amount!r} as a positive amount of bytes; write 80GB, 512MiB or 1000000")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return float(match[1]) * float(1024 if match[3] else 1000) ** power


def parse_seconds(duration: str) -> float:
    """Reads `250ms`, `1.5s` or a plain number of seconds."""
    match = _DURATION.fullmatch(duration)
    if not match or not 0 < float(match[1]) < math.inf:
        raise ShardfoldError(f"cannot read {duration!r} as a positive time; write 1.5s, 250ms or 80us")
    return float(match[1]) / {"n": 1e9, "u": 1e6, "µ": 1e6, "m": 1e3}.get(match[2], 1)


def _scaled(amount: float, units: Sequence[str]) -> str:
    """Each unit is a thousand times the one before."""
    if math.isinf(amount):
        return "unlimited"
    power = 0
    while abs(amount) >= 999.5 and power < len(units) - 1:
        amount, power = amount / 1000, power + 1
    return f"{amount:.3g} {units[power]}" if abs(amount) < 999.5 else f"{amount:,.0f} {units[power]}"
