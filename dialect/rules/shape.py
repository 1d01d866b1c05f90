"""Ops that move, repeat, cut or join elements without computing on them."""

import math

from shardfold.dialect import ops
from shardfold.dialect.factors import Kind, Rule, RuleBuilder, Shape
from shardfold.dialect.rules.registry import OpFacts, rule

OPERAND, RESULT = 0, 1


def permuted_if(moves: bool) -> Kind:
    return Kind.PERMUTATION if moves else Kind.PASS_THROUGH


@rule(ops.TRANSPOSE)
def transpose(op: OpFacts) -> Rule:
    factors = op.new_rule()
    for dim, source in enumerate(op.signature.ints("permutation")):
        factors.add(op.result[dim], {OPERAND: source, RESULT: dim})
    return factors.build()


@rule(ops.BROADCAST)
def broadcast_in_dim(op: OpFacts) -> Rule:
    factors = op.new_rule()
    sources = {dim: source for source, dim in enumerate(op.signature.ints("broadcast_dimensions"))}
    for dim, size in enumerate(op.result):
        source = sources.get(dim)
        if source is not None and op.shapes[OPERAND][source] == size:
            factors.add(size, {OPERAND: source, RESULT: dim})
            continue
        if source is not None:
            factors.add(1, {OPERAND: source}, Kind.NEED_REPLICATION)
        factors.add(size, {RESULT: dim})
    return factors.build()


@rule(ops.BITCAST)
def bitcast_convert(op: OpFacts) -> Rule:
    factors = op.new_rule()
    short, long = sorted(op.shapes, key=len)
    factors.share_leading(short)
    if len(long) > len(short):
        factors.share(long[-1], len(short), Kind.NEED_REPLICATION)
    return factors.build()


@rule("stablehlo.reverse")
def reverse(op: OpFacts) -> Rule:
    factors = op.new_rule()
    for dim, size in enumerate(op.result):
        factors.share(size, dim, permuted_if(dim in op.signature.ints("dimensions")))
    return factors.build()


@rule(ops.SLICE, ops.PAD)
def slice_or_pad(op: OpFacts) -> Rule:
    factors = op.new_rule()
    paddings = [op.signature.ints(key) for key in ("edge_padding_low", "edge_padding_high", "interior_padding")]
    for dim, size in enumerate(op.shapes[OPERAND]):
        resized = size != op.result[dim]
        padded = any(amounts and amounts[dim] for amounts in paddings)
        factors.share(size, dim, permuted_if(resized or padded), blocked=resized and op.conservative)
    return factors.build()


@rule("stablehlo.dynamic_slice")
def dynamic_slice(op: OpFacts) -> Rule:
    factors = op.new_rule()
    for dim, size in enumerate(op.shapes[OPERAND]):
        sliced = size != op.result[dim]
        factors.share(size, dim, Kind.NEED_REPLICATION if sliced else Kind.PASS_THROUGH, blocked=sliced)
    return factors.build()


@rule("stablehlo.dynamic_update_slice")
def dynamic_update_slice(op: OpFacts) -> Rule:
    factors = op.new_rule()
    update, result = 1, op.operand_count
    for dim, (size, update_size) in enumerate(zip(op.result, op.shapes[update])):
        if size == update_size:
            factors.share(size, dim)
        else:
            factors.add(size, {OPERAND: dim, result: dim}, Kind.PERMUTATION)
            factors.add(update_size, {update: dim}, Kind.PERMUTATION)
    return factors.build()


@rule(ops.CONCATENATE)
def concatenate(op: OpFacts) -> Rule:
    factors = op.new_rule()
    for dim, size in enumerate(op.result):
        if dim != op.signature.get("dimension"):
            factors.share(size, dim)
        elif not op.conservative:
            factors.share(size, dim, Kind.PERMUTATION if op.joins_slices else Kind.NEED_REPLICATION)
    return factors.build()


class _ReshapeSide:
    """One shape of a reshape, consumed from its major end."""

    def __init__(self, slot: int, shape: Shape) -> None:
        self.slot, self.shape = slot, shape
        self.dim = 0
        self.remainder = shape[0] if shape else 1
        self.consumed = 1

    @property
    def is_done(self) -> bool:
        return self.dim == len(self.shape)

    def take(self, size: int) -> dict[int, int]:
        """Consumes that much of the current dimension, and says where the factor lies."""
        place = {self.slot: self.dim}
        self.consumed *= size
        self.remainder //= size
        if self.remainder == 1:
            self.dim += 1
            self.remainder = 1 if self.is_done else self.shape[self.dim]
        return place


@rule(ops.RESHAPE)
def reshape(op: OpFacts) -> Rule | None:
    if 0 in op.result:
        return None
    factors = op.new_rule()
    sides = source, result = _ReshapeSide(OPERAND, op.shapes[OPERAND]), _ReshapeSide(RESULT, op.result)
    while not (source.is_done and result.is_done):
        if unit := next((side for side in sides if not side.is_done and side.remainder == 1), None):
            factors.add(1, unit.take(1), Kind.NEED_REPLICATION)
        elif source.consumed != result.consumed:
            _catch_up(factors, *sorted(sides, key=lambda side: side.consumed))
        elif (common := math.gcd(source.remainder, result.remainder)) > 1:
            factors.add(common, source.take(common) | result.take(common))
        else:
            size = source.remainder
            factors.add(size, source.take(size) | result.take(result.remainder), Kind.PERMUTATION)
    return factors.build()


def _catch_up(factors: RuleBuilder, lagging: _ReshapeSide, leading: _ReshapeSide) -> None:
    """While the two sides are out of step, no factor lies on both."""
    size, left_over = divmod(leading.consumed, lagging.consumed)
    if left_over or lagging.remainder % size:
        common = math.gcd(lagging.remainder, leading.remainder)
        size = lagging.remainder // common if lagging.remainder > common else lagging.remainder
    factors.add(size, lagging.take(size), Kind.NEED_REPLICATION)
