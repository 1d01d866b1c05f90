"""The ops by which devices combine partial results."""

import functools
import math
import re
from typing import NamedTuple

from shardfold.dialect.axes import Axes

ADD, MULTIPLY, MAXIMUM, MINIMUM, AND, OR = (
    f"stablehlo.{name}" for name in ("add", "multiply", "maximum", "minimum", "and", "or")
)
IDEMPOTENT = frozenset({MAXIMUM, MINIMUM, AND, OR})
"""Applying the same value once more changes nothing."""

_INFINITIES = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F800000, "f64": 0x7FF0 << 48}
_INTEGER = re.compile(r"(u?)i(\d+)")


class Partial(NamedTuple):
    """The true value is what combining the devices' values along these axes gives."""

    axes: Axes
    combiner: str = ADD


@functools.cache
def combiner_for(name: str, element: str) -> str | None:
    """The op, as collectives spell it for that type. None if they cannot combine by it."""
    if element == "i1":
        return {ADD: OR, MAXIMUM: OR, OR: OR, MULTIPLY: AND, MINIMUM: AND, AND: AND}.get(name)
    if element in _INFINITIES or _INTEGER.fullmatch(element):
        return name if name in (ADD, MULTIPLY, MAXIMUM, MINIMUM) else None
    return name if name == ADD and not element.startswith("!") else None


def literal(number: int, element: str) -> str:
    if element == "i1":
        return "true" if number else "false"
    if element.startswith("complex"):
        return f"({number}.0, 0.0)"
    return str(number) if _INTEGER.fullmatch(element) else f"{number}.0"


def identity_number(combiner: str, element: str) -> float:
    if combiner not in (MAXIMUM, MINIMUM):
        return int(combiner in (MULTIPLY, AND))
    if element in _INFINITIES:
        return -math.inf if combiner == MAXIMUM else math.inf
    lowest = 0 if element.startswith("u") else -(1 << _bits(element) - 1)
    return lowest if combiner == MAXIMUM else lowest + (1 << _bits(element)) - 1


def identity(combiner: str, element: str) -> str:
    """As a literal."""
    number = identity_number(combiner, element)
    if math.isinf(number):
        return f"0x{_INFINITIES[element] | (number < 0) << _bits(element) - 1:X}"
    return literal(int(number), element)


def _bits(element: str) -> int:
    return int(re.sub(r"\D", "", element))
