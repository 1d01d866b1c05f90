"""Op priorities: which ops and directions each sweep allows."""

import enum
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.factors import Factor, Kind
from shardfold.dialect.signature import Signature
from shardfold.passes.shardy.propagation.strategies import Direction, Strategy, aggressive, basic

NONE, FORWARD, BACKWARD, BOTH = Direction

STAGE_COUNT = 5
SINGLE_USE_STAGE = 0  # here an op waits if another op shares one of its operands
UNRESTRICTED_STAGE = STAGE_COUNT - 1

STRATEGIES = {"aggressive": (aggressive,), "basic": (basic,), "basic-then-aggressive": (basic, aggressive)}


class Sweep(NamedTuple):
    stage: int
    strategy: Strategy


def sweeps_of_round(strategy: str, *, op_priorities: bool) -> tuple[Sweep, ...]:
    stages = range(STAGE_COUNT) if op_priorities else [UNRESTRICTED_STAGE]
    return tuple(Sweep(stage, each) for stage in stages for each in STRATEGIES[strategy])


class Timing(enum.Enum):
    """For each stage, the direction of pass-through factors and that of the others."""

    # Ops that keep their data as it is go first, so that a sharding spreads before it meets a conflict.
    PASS_THROUGH = ((BOTH, BOTH),) * 5
    DYNAMIC_SLICE = ((FORWARD, FORWARD), (FORWARD, FORWARD), (BOTH, FORWARD), (BOTH, BOTH), (BOTH, BOTH))
    # A broadcast goes forward last: resharding its small operand is cheaper than resharding its result.
    BROADCAST = ((NONE, NONE), (NONE, NONE), (BACKWARD, NONE), (BACKWARD, BACKWARD), (BOTH, BOTH))
    OTHER = ((NONE, NONE), (NONE, NONE), (BOTH, NONE), (BOTH, BOTH), (BOTH, BOTH))

    def direction(self, stage: int, factor: Factor) -> Direction:
        return self.value[stage][factor.kind != Kind.PASS_THROUGH]


_TIMINGS = {
    **dict.fromkeys((ops.RESHAPE, ops.TRANSPOSE, "@MoveToHost", "@MoveToDevice"), Timing.PASS_THROUGH),
    "@annotate_device_placement": Timing.PASS_THROUGH,  # which XLA makes one of those two
    **dict.fromkeys(("stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice"), Timing.DYNAMIC_SLICE),
    ops.BROADCAST: Timing.BROADCAST,
}


def timing_of(signature: Signature) -> Timing:
    return Timing.PASS_THROUGH if signature.is_elementwise else _TIMINGS.get(signature.label, Timing.OTHER)
