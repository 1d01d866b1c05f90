"""What each back end's compiler does beyond the SPMD partitioner that all share."""

from typing import NamedTuple

from shardfold.passes.partitioning.strategies.reduction import TOP_K

_EXPANDED_EARLY = frozenset({"stablehlo.batch_norm_training", "stablehlo.batch_norm_grad"})


class Profile(NamedTuple):
    runs_as_we_do: frozenset[str] = _EXPANDED_EARLY  # the ops that it splits as well as our own strategies would
    sees_ranges: bool = False  # takes a dimension that `arange` indexes for a batch dimension
    gathers_narrow: bool = False  # moves a tensor before a conversion widens it
    merges_sums: bool = False  # adds partial values, and then combines them once
    carries_sums: bool = False  # keeps an accumulator partial until its loop ends, unless it is scattered
    scatters_late: bool = False  # makes a reduce-scatter of a sum that a later op slices
    scatters_exactly: bool = False  # makes one only if the slices are those of the group, in its order
    gathers_per_group: bool = False  # does not share a product's later gathers with another's first


CPU = Profile()
CLEVER = Profile(
    _EXPANDED_EARLY | TOP_K,
    sees_ranges=True,
    gathers_narrow=True,
    merges_sums=True,
    carries_sums=True,
    scatters_late=True,
)
"""The best that we know any back end to do."""
GPU = CLEVER._replace(scatters_exactly=True, gathers_per_group=True)


def profile_of(back_end: str, *, at_worst: bool = False) -> Profile:
    """We cannot ask the TPU's compiler. So a user's program is priced as if it were clever, and our plans as if not."""
    return {"cpu": CPU, "gpu": GPU, "tpu": CPU if at_worst else CLEVER}[back_end]
