"""Compares one result of two runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfold.api.checking.inputs import Array, is_inexact, mantissa_bits
from shardfold.api.checking.programs import Endpoint

# By the bits of the mantissa: f64, f32, f16 and bf16. Sharding reorders sums, so this is many rounding errors.
_RELATIVE_TOLERANCE = {52: 1e-10, 23: 1e-4, 10: 5e-3, 7: 3e-2}
_COARSEST_TOLERANCE = 0.25
# How much further than nudged inputs move a result, a reordering may.
_SENSITIVITY_MARGIN = 4


@dataclass(frozen=True)
class Comparison:
    """One result, and its element that differs most for its tolerance."""

    position: int
    endpoint: Endpoint
    mismatch_count: int
    non_finite_count: int  # in the expected result
    index: tuple[int, ...] = ()
    actual: complex = 0
    expected: complex = 0
    excess: float = 0  # the difference over the tolerance; above 1 is a mismatch
    has_stray_indices: bool = False  # whether it is from a run with indices at and past their bounds

    def __str__(self) -> str:
        name = f" ({self.endpoint.name})" if self.endpoint.name else ""
        source = f", defined at {self.endpoint.source}" if self.endpoint.source else ""
        return (
            f"result {self.position}{name}, {self.endpoint.type}{source}: {self.mismatch_count:,} of"
            f" {np.prod(self.endpoint.shape, dtype=int):,} elements differ; the worst is at {list(self.index)}:"
            f" {self.actual:.9g}, expected {self.expected:.9g}"
            f"{', with indices at and past their bounds' * self.has_stray_indices}"
        )


def relative_tolerance(dtypes: Iterable[np.dtype[Any]]) -> float:
    """That of the coarsest float: an f32 loss is no better than the bf16 products that went into it."""
    bits = [mantissa_bits(dtype) for dtype in dtypes if is_inexact(dtype)]
    return max((_RELATIVE_TOLERANCE.get(count, _COARSEST_TOLERANCE) for count in bits), default=0)


def absolute_tolerance(expected: Array, nudged: Array, rtol: float) -> float:
    """Covers cancellation: elements near zero, and results that are nothing but rounding errors."""
    expected, nudged = _widened(expected), _widened(nudged)
    finite = np.isfinite(expected) & np.isfinite(nudged)
    if not finite.any():
        return 0
    # The median, as a mask's -1e30 must not excuse errors in the rest.
    typical = np.median(np.abs(expected[finite]))
    return float(rtol * typical + _SENSITIVITY_MARGIN * np.quantile(np.abs(expected[finite] - nudged[finite]), 0.999))


def compare(position: int, endpoint: Endpoint, actual: Array, expected: Array, rtol: float, atol: float) -> Comparison:
    """Integers must be equal. So must infinities, and a NaN matches only a NaN."""
    if not expected.size:
        return Comparison(position, endpoint, 0, 0)
    wide_actual, wide_expected = _widened(actual), _widened(expected)
    with np.errstate(all="ignore"):
        difference = np.abs(wide_actual - wide_expected)
        excess = difference / (atol + rtol * np.abs(wide_expected)) if is_inexact(endpoint.dtype) else 2 + difference
    is_same = (actual == expected) | (np.isnan(wide_actual) & np.isnan(wide_expected))
    excess = np.where(is_same, 0, np.where(np.isnan(excess), np.inf, excess))
    # With no tolerance at all, every difference is infinitely over it.
    worst = np.where(excess == excess.max(), difference, -1).argmax()
    index = tuple(map(int, np.unravel_index(worst, excess.shape)))
    counts = int((excess > 1).sum()), int((~np.isfinite(wide_expected)).sum())
    return Comparison(
        position, endpoint, *counts, index, actual.item(index), expected.item(index), float(excess[index])
    )


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
