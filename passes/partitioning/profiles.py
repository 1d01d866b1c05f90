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


CPU = Profile()
GPU = Profile(_EXPANDED_EARLY | TOP_K, sees_ranges=True, gathers_narrow=True, merges_sums=True, carries_sums=True)


def profile_of(back_end: str, *, at_worst: bool = False) -> Profile:
    """We cannot ask the TPU's compiler. So a user's program is priced as if it were clever, and our plans as if not."""
    return CPU if back_end == "cpu" or (back_end == "tpu" and at_worst) else GPU
