"""Replays a step to say which axis moved from which slot to which."""

from collections.abc import Iterator
from typing import NamedTuple

from shardfold.dialect.axes import Axis, is_prefix, joined
from shardfold.passes.shardy.propagation.stepper import State, Stepper


class Move(NamedTuple):
    axis: Axis
    source: int  # the first slot that already had it on the factor
    target: int


def moves_in(stepper: Stepper, state: State, sweep: int) -> Iterator[Move]:
    before, after = stepper.step_for(state, sweep), stepper.step_for(state, sweep)
    stepper.sweeps[sweep].strategy(after)
    for target, (old, new) in enumerate(zip(before.slots, after.slots)):
        for members in new.mapping:
            moves: list[Move] = []
            for factor in members:
                axes = new.axes[factor]
                if axes == old.axes[factor]:
                    continue
                holders = [slot.axes.get(factor, ()) for slot in before.slots]
                source = next(index for index, held in enumerate(holders) if is_prefix(axes, held))
                for axis in (axis for axis in axes if axis not in old.axes[factor]):
                    # Sub-axes on neighbouring factors arrive as one axis.
                    if moves and len(whole := joined((moves[-1].axis,), (axis,))) == 1:
                        moves[-1] = moves[-1]._replace(axis=whole[0])
                    else:
                        moves.append(Move(axis, source, target))
            yield from moves
