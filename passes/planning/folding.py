"""Finds repeated layers without names, so that each is searched once (as in TAPAS, arXiv:2302.00247).

It grows a *shift*: the map from a choice to the same choice one layer later. Saved activations carry
the shift into the backward pass, and gradients carry it into the optimizer. Folding only ties choices
that have the same options, so a poor fold can make a plan slower but never wrong.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from shardfold.passes.partitioning.sites import CONTRACTIONS
from shardfold.passes.planning.choices import Choice

_LONGEST_STRIDE = 4  # a layer may hold this many ops like the seed
_FEWEST_PAIRS = 40
_TINY = 8  # elements
_SMALLEST_TWICE_REPEATED = 100  # smaller lookalikes, such as two projections, are not layers


class Repetition(NamedTuple):
    chains: list[list[Choice]]  # each is one choice, layer after layer

    @property
    def repeats(self) -> int:
        lengths = sorted(map(len, self.chains))
        return lengths[len(lengths) // 2]


def fold(choices: list[Choice]) -> list[Repetition]:
    """Sets each choice's `fold`."""
    folder = _Folder(choices)
    alike: dict[int, list[Choice]] = defaultdict(list)
    for choice in choices:
        if choice.site.signature.name in CONTRACTIONS:
            alike[folder.labels[choice]].append(choice)
    found = []
    # The rarest matrix product that repeats at all is the likeliest to occur once per layer.
    for seeds in sorted(alike.values(), key=len):
        while repetition := folder.best_from([seed for seed in seeds if seed in folder.labels]):
            found.append(repetition)
            for chain in repetition.chains:
                for choice in chain:
                    choice.fold = chain[0]
                    del folder.labels[choice]
    # Random keys and the like hang off a layer by scalars alone, and how they lie hardly matters.
    firsts: dict[int, Choice] = {}
    for choice, label in folder.labels.items():
        if all(math.prod(tensor.shape) <= _TINY for tensor in choice.site.tensors):
            choice.fold = firsts.setdefault(label, choice)
    return found


class _Folder:
    def __init__(self, choices: list[Choice]) -> None:
        numbers: dict[object, int] = {}
        by_site: dict[int, int] = {}
        self.labels: dict[Choice, int] = {}  # of the choices not yet folded
        for choice in choices:
            site = choice.site
            if id(site) not in by_site:
                by_site[id(site)] = numbers.setdefault((site.signature.label, site.rule, site.tensors), len(numbers))
            key = (by_site[id(site)], choice.demand, choice.is_boundary, choice.barred, choice.crossing)
            self.labels[choice] = numbers.setdefault(key, len(numbers))

    def best_from(self, seeds: list[Choice]) -> Repetition | None:
        best: dict[Choice, Choice] = {}
        for first, stride in _starts(len(seeds)):
            shift = self._grow(seeds[first], seeds[first + stride])
            if len(shift) >= _FEWEST_PAIRS:
                best = max(best, shift, key=_merit)
            if sum(seed in best for seed in seeds) >= len(seeds) - stride:
                break
        repetition = Repetition(_chains(best))
        if not repetition.chains or (repetition.repeats < 3 and len(repetition.chains) < _SMALLEST_TWICE_REPEATED):
            return None
        # Layers of one matrix product (three with its gradients) are best split by columns and rows in turn.
        if sum(chain[0].site.signature.name in CONTRACTIONS for chain in repetition.chains) <= 3:
            return Repetition([half for chain in repetition.chains for half in (chain[::2], chain[1::2])])
        return repetition

    def _grow(self, first: Choice, second: Choice) -> dict[Choice, Choice]:
        shift, reached, labels = {first: second}, {second}, self.labels
        queue = deque([(first, second)])
        while queue:
            for pair in self._neighbours(*queue.popleft()):
                one, other = pair
                if (
                    one is not other
                    and one not in shift
                    and other not in reached
                    and labels.get(one, -1) == labels.get(other)
                ):
                    shift[one] = other
                    reached.add(other)
                    queue.append(pair)
        return shift

    def _neighbours(self, one: Choice, other: Choice) -> Iterator[tuple[Choice, Choice]]:
        for left, right in zip(one.inputs, other.inputs):
            if left.slot == right.slot:
                yield left.flow.source, right.flow.source
        for ours, theirs in zip(one.outputs, other.outputs):
            if len(ours.deliveries) == 1 == len(theirs.deliveries):
                yield ours.deliveries[0].target, theirs.deliveries[0].target
                continue
            users: dict[object, tuple[list[Choice], list[Choice]]] = defaultdict(lambda: ([], []))
            for side, flow in enumerate((ours, theirs)):
                for delivery in flow.deliveries:
                    users[self.labels.get(delivery.target), delivery.slot][side].append(delivery.target)
            for lefts, rights in users.values():
                if len(lefts) == len(rights):
                    yield from zip(lefts, rights)


def _starts(count: int) -> Iterator[tuple[int, int]]:
    """Which seed to grow from, and how many later its twin is. The middle may be where a decoder follows an encoder."""
    for stride in range(1, min(_LONGEST_STRIDE, count - 1) + 1):
        for first in dict.fromkeys((count - 1 - stride) * quarters // 4 for quarters in (2, 1, 3)):
            yield first, stride


def _merit(shift: dict[Choice, Choice]) -> float:
    """Pairs, times pairs per chain. A shift that strays from an encoder into its decoder skips layers there."""
    chain_count = len(shift.keys() - shift.values())
    return len(shift) ** 2 / chain_count if chain_count else 0


def _chains(shift: dict[Choice, Choice]) -> list[list[Choice]]:
    reached = set(shift.values())
    chains = [[choice] for choice in shift if choice not in reached]
    for chain in chains:
        while chain[-1] in shift:
            chain.append(shift[chain[-1]])
    return chains
