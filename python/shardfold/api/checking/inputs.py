"""The arrays that a module is run on."""

import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardfold.api.checking.programs import Endpoint
from shardfold.dialect.diagnostics import ShardfoldError

Array = NDArray[Any]
GivenInputs = Sequence[ArrayLike] | Mapping[str, ArrayLike] | str | os.PathLike[str]

# Each converts to those after it. The last stands for all that is no number.
_KINDS = ("bool", "int", "float", "complex", "")
_EDGE_COUNT = 5


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return _kind(dtype) in ("float", "complex")


def mantissa_bits(dtype: np.dtype[Any]) -> int:
    return int(ml_dtypes.finfo(dtype).nmant)  # type: ignore[no-untyped-call]


def make_inputs(arguments: Sequence[Endpoint], given: GivenInputs, seed: int) -> list[Array]:
    """Random, where none is given. Each argument has its own stream, so giving one leaves the others as they were."""
    chosen = _by_position(arguments, given)
    return [
        _converted(chosen[index], index, endpoint)
        if index in chosen
        else _random(endpoint, np.random.default_rng([seed, index]))
        for index, endpoint in enumerate(arguments)
    ]


def stray_indices(
    arguments: Sequence[Endpoint], bounds: Mapping[int, int], given: GivenInputs, seed: int
) -> list[dict[int, Array]]:
    """For each further run, the indices by position. Over the runs, each is at both of its bounds and past them."""
    chosen = _by_position(arguments, given)
    endpoints = {index: arguments[index] for index in bounds if index not in chosen}
    generator = np.random.default_rng(seed)

    def draw(endpoint: Endpoint, bound: int, run: int) -> Array:
        # JAX wraps a negative index round once, so it takes `-bound - 1` to get below the range.
        edges = np.roll([0, bound - 1, bound, -1, -bound - 1], run)
        values = generator.integers(0, bound, math.prod(endpoint.shape))
        count = min(values.size, max(_EDGE_COUNT, values.size // 8))
        values[:count] = np.resize(edges, count)
        limits = ml_dtypes.iinfo(endpoint.dtype)  # type: ignore[no-untyped-call]
        allowed = generator.permutation(values).clip(limits.min, min(limits.max, bound))
        return np.asarray(allowed.reshape(endpoint.shape).astype(endpoint.dtype))

    run_count = max(
        (1 if math.prod(endpoint.shape) >= _EDGE_COUNT else _EDGE_COUNT for endpoint in endpoints.values()), default=0
    )
    return [
        {index: draw(endpoint, bounds[index], run) for index, endpoint in endpoints.items()} for run in range(run_count)
    ]


def nudged(inputs: Sequence[Array]) -> list[Array]:
    """The inputs, each float off by about one rounding error."""
    generator = np.random.default_rng(0)

    def nudge(array: Array) -> Array:
        errors = 2.0 ** -mantissa_bits(array.dtype) * generator.integers(-1, 2, array.shape)
        return np.asarray(array * (1 + errors)).astype(array.dtype)

    return [nudge(array) if is_inexact(array.dtype) else array for array in inputs]


def _random(endpoint: Endpoint, generator: np.random.Generator) -> Array:
    # Small, so that deep models stay finite; positive, for roots and logarithms; and valid as indices and divisors.
    values: Array
    if endpoint.dtype.kind == "c":
        values = generator.uniform(0.01, 0.1, endpoint.shape) + 1j * generator.uniform(0.01, 0.1, endpoint.shape)
    elif is_inexact(endpoint.dtype):
        values = generator.uniform(0.01, 0.1, endpoint.shape)
    else:
        values = generator.integers(*((0, 2) if endpoint.dtype.kind == "b" else (1, 4)), endpoint.shape)
    return np.asarray(values).astype(endpoint.dtype)


def _by_position(arguments: Sequence[Endpoint], given: GivenInputs) -> dict[int, ArrayLike]:
    if isinstance(given, str | os.PathLike):
        given = _read_archive(os.fspath(given))
    if not isinstance(given, Mapping):
        if len(given) > len(arguments):
            raise ShardfoldError(f"{len(given)} inputs are given, and @main takes {len(arguments)}")
        return dict(enumerate(given))
    positions = {
        key: index for index, endpoint in enumerate(arguments) for key in (f"arg{index}", f"arr_{index}", endpoint.name)
    }
    for key in given:
        if key not in positions:
            known = f"arg0 to arg{len(arguments) - 1}, or by their names" if arguments else "nothing: it has none"
            raise ShardfoldError(f"input '{key}' is no argument of @main, whose arguments are called {known}")
    return {positions[key]: array for key, array in given.items()}


def _read_archive(path: str) -> dict[str, Array]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ShardfoldError(f"cannot read '{path}' as an .npz file: {error}") from None


def _converted(given: ArrayLike, index: int, endpoint: Endpoint) -> Array:
    array = np.asarray(given)
    if array.dtype == np.dtype(f"V{endpoint.dtype.itemsize}"):  # how an .npz file stores bfloat16
        array = array.view(endpoint.dtype)
    is_widening = _KINDS.index(_kind(array.dtype)) <= _KINDS.index(_kind(endpoint.dtype))
    if array.shape != endpoint.shape or not is_widening:
        found = f"{array.dtype}[{','.join(map(str, array.shape))}]"
        raise ShardfoldError(f"the input for %arg{index} is {found}, and @main takes {endpoint.type}")
    return array.astype(endpoint.dtype)


def _kind(dtype: np.dtype[Any]) -> str:
    """By name, as numpy knows nothing of bfloat16 and its kin."""
    return next(kind for kind in _KINDS if kind in dtype.name)
