"""An op as the cost model sees it: its factors, and the sizes of its tensors."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, joined, total_size
from shardfold.dialect.factors import Kind, Rule, RuleBuilder
from shardfold.dialect.sharding import Layout
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.nodes import Op
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.partitioning.collectives import Tensor
from shardfold.passes.partitioning.xla.shifts import Shift, shift_of

CONVOLUTION = "stablehlo.convolution"
CONTRACTIONS = ops.DOTS | {CONVOLUTION, "chlo.ragged_dot"}


@functools.lru_cache(maxsize=4096)
def _tensor(shape: tuple[int, ...], element_bytes: float) -> Tensor:
    return Tensor(shape, element_bytes)


def tensor_of(type: ValueType) -> Tensor:
    if not type.element_count:  # empty, dynamic or a token: nothing that we can count
        return _tensor((1,) * type.rank, 0)
    return _tensor(type.shape, type.byte_size / type.element_count)


class Site(NamedTuple):
    """An op, apart from its place in the program."""

    signature: Signature
    rule: Rule
    tensors: tuple[Tensor, ...]  # one per slot
    shift: Shift | None = None

    @property
    def is_merged_away(self) -> bool:
        return self.shift is not None and not self.shift.is_last

    def layout(self, assignment: Sequence[Axes], slot: int) -> Layout:
        return tuple(
            [
                assignment[members[0]]
                if len(members) == 1
                else functools.reduce(joined, (assignment[f] for f in members))
                for members in self.rule.mappings[slot]
            ]
        )

    def factors_of(self, slot: int) -> list[int]:
        return [factor for members in self.rule.mappings[slot] for factor in members]

    def is_expressible(self, assignment: Sequence[Axes]) -> bool:
        """In a compound dimension, a minor factor can be split only once the major ones are fully split."""
        return all(
            total_size(assignment[major]) == self.rule.factors[major].size
            or not any(assignment[f] for f in members[i + 1 :])
            for mapping in self.rule.mappings
            for members in mapping
            for i, major in enumerate(members[:-1])
        )


def site_of(op: Op, rules: RuleBook) -> Site:
    """An op without a rule gets one that shares nothing, and so runs unsplit."""
    values = (*op.operands, *op.results)
    tensors = tuple([tensor_of(value.type) for value in values])
    if shift := shift_of(op):
        return _merged_site(op, shift, tensors)
    return Site(op.signature, rules.rule_of(op) or _unsplittable(op, tensors), tensors)


def _unsplittable(op: Op, tensors: Sequence[Tensor]) -> Rule:
    builder = RuleBuilder([tensor.shape for tensor in tensors], len(op.operands))
    # Each device makes its own part of an iota or a constant.
    kind = Kind.PASS_THROUGH if op.signature.may_be_constant else Kind.NEED_REPLICATION
    for slot, tensor in enumerate(tensors):
        for dim, size in enumerate(tensor.shape):
            builder.add(size, {slot: dim}, kind)
    return builder.build()


def _merged_site(op: Op, shift: Shift, tensors: Sequence[Tensor]) -> Site:
    """The tensors within the group never exist, so they count as its operand."""
    whole = _tensor(shift.shape, tensors[-1].element_bytes)
    tensors = [whole if tensor.shape else tensor for tensor in tensors[:-1]] + [tensors[-1] if shift.is_last else whole]
    builder = RuleBuilder([tensor.shape for tensor in tensors], len(op.operands))
    for dim, size in enumerate(shift.shape):
        is_moved = shift.starts[dim] or shift.rotations[dim] or size != tensors[-1].shape[dim]
        builder.share(size, dim, Kind.PERMUTATION if is_moved else Kind.PASS_THROUGH)
    return Site(op.signature, builder.build(), tuple(tensors), shift)
