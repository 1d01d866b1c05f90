"""The two ways in which one step extends the slots' axes along each factor."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardfold.dialect.axes import Axes, Axis, common_prefix, is_prefix, is_strict_prefix, total_size, truncated
from shardfold.dialect.factors import Rule
from shardfold.passes.shardy.propagation.projection import Projection


class Direction(enum.IntEnum):
    """Where a factor's axes may come from. Numbered as in `sdy`."""

    NONE = 0
    FORWARD = 1
    BACKWARD = 2
    BOTH = 3


class Step(NamedTuple):
    """One application of a rule to an op."""

    rule: Rule
    slots: Sequence[Projection]
    directions: Sequence[Direction]
    is_elementwise: bool
    conservative: bool  # no sub-axis may be created or passed on

    def candidate(self, factor: int) -> Axes:
        """The longest list on which the slots agree. Slots that disagree on the first axis cancel it."""
        direction = self.directions[factor]
        operands, results = self.slots[: self.rule.operand_count], self.slots[self.rule.operand_count :]
        candidate: Axes = ()
        if direction == Direction.NONE:
            return candidate
        may_grow = True
        for side in (results, operands) if direction == Direction.BACKWARD else (operands, results):
            for slot in side:
                axes = slot.axes.get(factor)
                if not axes or axes == candidate or is_prefix(axes, candidate):
                    continue
                if not is_prefix(candidate, axes):
                    candidate, may_grow = common_prefix(candidate, axes), False
                elif may_grow:
                    candidate = axes
            may_grow = may_grow and direction == Direction.BOTH
        return candidate

    def cut(self, axes: Axes, test: Callable[[Axis, int], Axis | None]) -> Axes:
        kept = truncated(axes, test)
        return truncated(kept, lambda axis, _: axis if axis.is_whole else None) if self.conservative else kept


def _offer(slot: Projection, factor: int, axes: Axes) -> None:
    if is_strict_prefix(slot.axes[factor], axes):
        slot.axes[factor] = axes
        slot.grew = True


def basic(step: Step) -> None:
    """Any slot's objection to an axis holds for all slots."""
    for factor in range(len(step.rule.factors)):

        def suits_all(axis: Axis, preceding: int, factor: int = factor) -> Axis | None:
            kept: Axis | None = axis
            for slot in step.slots:
                kept = kept and kept.clipped(slot.used_by_others(factor))
                if kept and factor in slot.axes:
                    kept = slot.admit(factor, kept, preceding)
            return kept

        if axes := step.cut(step.candidate(factor), suits_all):
            for slot in step.slots:
                if factor in slot.axes:
                    _offer(slot, factor, axes)


class Claim(NamedTuple):
    """A factor's claim to its candidate axes. The least claim is served first."""

    negated_source_size: int  # the largest tensor should stay as it is
    negated_split: int  # for elementwise ops only: more devices are better
    source: int
    factor: int
    axes: Axes


def ranked_claims(step: Step) -> list[Claim]:
    factors = step.rule.factors
    sizes = [math.prod([factors[factor].size for factor in slot.axes]) for slot in step.slots]
    claims = []
    for factor in range(len(factors)):
        if axes := step.candidate(factor):
            negated_size, source = min(
                (-sizes[index], index)
                for index, slot in enumerate(step.slots)
                if is_prefix(axes, slot.axes.get(factor, ()))
            )
            claims.append(Claim(negated_size, -total_size(axes) if step.is_elementwise else 0, source, factor, axes))
    return sorted(claims)


def aggressive(step: Step) -> None:
    """An objection holds only for the slot that makes it, and a ranking settles contests between factors."""
    claims = ranked_claims(step)
    operands, results = step.slots[: step.rule.operand_count], step.slots[step.rule.operand_count :]
    for slot in results:
        _serve(step, slot, claims, ())
    for slot in operands:
        # An operand of an elementwise op never gains more than the result holds.
        _serve(step, slot, claims, results if step.is_elementwise else ())


def _serve(step: Step, slot: Projection, claims: list[Claim], caps: Sequence[Projection]) -> None:
    for _, _, _, factor, candidate in claims:
        present = slot.axes.get(factor)
        if present is None or present == candidate:
            continue
        axes = step.cut(candidate, functools.partial(slot.admit, factor))
        if is_strict_prefix(present, axes):
            taken = slot.used_by_others(factor)
            axes = step.cut(axes, lambda axis, _: axis.clipped(taken))  # noqa: B023 (called at once)
            for cap in caps:
                if is_strict_prefix(cap.axes.get(factor, axes), axes):
                    axes = cap.axes[factor]
            _offer(slot, factor, axes)


Strategy = Callable[[Step], None]
