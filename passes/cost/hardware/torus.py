"""How a mesh lies on slices of a torus. The rules are those of JAX's `mesh_utils`."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect.axes import Axes
from shardfold.dialect.mesh import Mesh

# Two dimensions beside the torus's own, which count from 0.
ACROSS_SLICES = -2
WITHIN_CHIP = -1


class Span(NamedTuple):
    """Devices along one physical dimension, `stride` apart."""

    dimension: int
    size: float
    stride: float


class Embedding(NamedTuple):
    spans: dict[str, list[Span]]  # of each mesh axis, major first
    splits_a_dimension: bool  # between two mesh axes

    def spans_of(self, axes: Axes) -> list[Span]:
        """Those of a group of devices that differ along these axes, one for each dimension."""
        found: dict[int, Span] = {}
        for axis in axes:
            start = 1.0
            for dimension, size, stride in self.spans[axis.name]:
                end = start * size
                first, last = max(start, axis.pre_size), min(end, axis.end)
                if first < last:
                    other = found.get(dimension, Span(dimension, 1, math.inf))
                    found[dimension] = Span(
                        dimension, other.size * last / first, min(other.stride, stride * end / last)
                    )
                start = end
        return list(found.values())


def default_topology(chips: int, dimensions: int, cube_size: int) -> tuple[int, ...]:
    """The most compact shape, made of whole cubes where the chips allow."""
    unit = cube_size if chips % cube_size**dimensions == 0 else 1
    sizes = [unit] * dimensions
    for prime in reversed(_prime_factors(chips // unit**dimensions)):
        sizes[sizes.index(min(sizes))] *= prime
    return tuple(sorted(sizes))


def split_slices(sizes: Sequence[int], slices: int) -> list[int]:
    """How many slices each mesh axis crosses. The outermost axes take them."""
    crossed = []
    for size in sizes:
        crossed.append(math.gcd(size, slices))
        slices //= crossed[-1]
    return crossed


def embed(mesh: Mesh, topology: Sequence[int], devices_per_chip: int, slices: int) -> Embedding:
    """The last mesh axis chooses first, and takes as many whole dimensions as it can."""
    whole = {d: size for d, size in {WITHIN_CHIP: devices_per_chip, **dict(enumerate(topology))}.items() if size > 1}
    free, spans, is_split = dict(whole), {}, False
    crossed = split_slices([axis.size for axis in mesh.axes], slices)
    for axis, outer in zip(reversed(mesh.axes), reversed(crossed)):
        shares = _shares(axis.size // outer, free)
        is_split |= any(size != whole[d] for d, size in shares.items())
        major_first = sorted(shares, key=lambda d: (d == WITHIN_CHIP, d))
        spans[axis.name] = [Span(ACROSS_SLICES, outer, 1)]
        spans[axis.name] += [Span(d, shares[d], whole[d] // free[d]) for d in major_first]
        free = {d: size // shares.get(d, 1) for d, size in free.items() if size != shares.get(d)}
    return Embedding(spans, is_split)


def _shares(size: int, free: dict[int, int]) -> dict[int, int]:
    """What an axis of that size takes of each dimension: whole ones as far as they go, and then parts."""
    subsets = (subset for count in range(len(free), -1, -1) for subset in itertools.combinations(free, count))
    products = {subset: math.prod(free[d] for d in subset) for subset in subsets}
    best = max((subset for subset, product in products.items() if size % product == 0), key=products.__getitem__)
    shares, size = {d: free[d] for d in best}, size // products[best]
    for dimension, available in free.items():
        if dimension not in shares and (part := math.gcd(size, available)) > 1:
            shares[dimension], size = part, size // part
    return shares


def _prime_factors(number: int) -> list[int]:
    factors, prime = [], 2
    while prime * prime <= number:
        if number % prime:
            prime += 1
        else:
            factors.append(prime)
            number //= prime
    return [*factors, number]
