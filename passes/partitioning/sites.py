"""An op as strategies see it: its factors, and the types of its tensors."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, joined, total_size
from shardfold.dialect.factors import Factor, Kind, Rule, RuleBuilder, Shape
from shardfold.dialect.sharding import Layout
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType, element_bytes
from shardfold.passes.graph.nodes import Op
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.partitioning.collectives import Tensor
from shardfold.passes.partitioning.context import NO_CONTEXT, SELECT_AND_SCATTER, Context, context_of
from shardfold.passes.partitioning.views import Rows, View, all_rows
from shardfold.passes.partitioning.xla.shifts import Shift

CONVOLUTION, RAGGED_DOT = "stablehlo.convolution", "chlo.ragged_dot"
CONTRACTIONS = ops.DOTS | {CONVOLUTION, RAGGED_DOT}


@functools.lru_cache(maxsize=4096)
def _tensor(shape: Shape, element: str) -> Tensor:
    return Tensor(shape, element_bytes(element), element)


def tensor_of(type: ValueType) -> Tensor:
    """A dynamic shape, a tuple or a token has no element type: nothing that we can count or split."""
    return _tensor(type.shape, type.element) if type.is_static else _tensor((1,) * type.rank, "")


class Site(NamedTuple):
    """An op, apart from its place in the program."""

    signature: Signature
    rule: Rule
    tensors: tuple[Tensor, ...]  # one per slot
    context: Context = NO_CONTEXT
    shift: Shift | None = None  # its part in a group that XLA merges
    rows: Rows | None = None  # if it stands for a view, whose base and fill are then its operands

    @property
    def is_merged_away(self) -> bool:
        return self.shift is not None and not self.shift.is_last

    @property
    def may_pad_compounds(self) -> bool:
        """Whether its strategies realign a dimension of several factors whose shards are not whole blocks."""
        return self.signature.name in (ops.RESHAPE, CONVOLUTION) and not self.rule.custom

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


def site_of(op: Op, rules: RuleBook, *, sees_ranges: bool = True) -> Site:
    """An op without a rule gets one that shares nothing, and so runs unsplit."""
    tensors = tuple([tensor_of(value.type) for value in (*op.operands, *op.results)])
    context, rule = context_of(op), rules.rule_of(op)
    if rule is None:
        return Site(op.signature, _unsplittable(op, tensors), tensors)
    if op.name == "stablehlo.sort" and tensors[0].shape:
        # Shardy's rule overlooks a dimension that is counted from the end.
        (factor,) = rule.mappings[0][op.signature.get("dimension", -1)]
        whole = rule.factors[factor]._replace(kind=Kind.NEED_REPLICATION)
        rule = rule._replace(factors=(*rule.factors[:factor], whole, *rule.factors[factor + 1 :]))
    if not sees_ranges:
        context = context._replace(ranges=())
    for table_dim, dim in context.ranges:
        rule = _with_factors_tied(rule, rule.mappings[0][table_dim][0], rule.mappings[len(op.results)][dim][0])
    for dim in range(len(tensors[0].shape)) if op.name == SELECT_AND_SCATTER else ():
        # The windows are split along with the rows that they cover.
        rule = _with_factors_tied(rule, rule.mappings[0][dim][0], rule.mappings[1][dim][0], keep_kind=True)
    return Site(op.signature, rule, tensors, context)


def _with_factors_tied(rule: Rule, kept: int, dropped: int, *, keep_kind: bool = False) -> Rule:
    factors = list(rule.factors)
    factors[dropped] = Factor(1)
    factors[kept] = rule.factors[kept] if keep_kind else Factor(rule.factors[kept].size)
    mappings = tuple(tuple((kept,) if each == (dropped,) else each for each in mapping) for mapping in rule.mappings)
    return rule._replace(factors=tuple(factors), mappings=mappings)


def _unsplittable(op: Op, tensors: Sequence[Tensor]) -> Rule:
    builder = RuleBuilder([tensor.shape for tensor in tensors], len(op.operands))
    # Each device makes its own part of an iota or a constant.
    kind = Kind.PASS_THROUGH if op.name == ops.IOTA or op.name in ops.CONSTANTS else Kind.NEED_REPLICATION
    for slot, tensor in enumerate(tensors):
        for dim, size in enumerate(tensor.shape):
            builder.add(size, {slot: dim}, kind)
    return builder.build()


def view_site(op: Op, view: View) -> Site:
    tensors = tuple(tensor_of(value.type) for value in (view.base, view.fill, op.results[0]) if value)
    shape = tensors[0].shape
    unmoved = [a == b and n == m for a, b, n, m in zip(view.rows, all_rows(shape), shape, tensors[-1].shape)]
    return Site(op.signature, _rearranging_rule(tensors, unmoved), tensors, rows=view.rows)


def merged_site(op: Op, shift: Shift) -> Site:
    """The tensors within XLA's group never exist, so they count as its operand."""
    result = tensor_of(op.results[0].type)
    whole = _tensor(shift.shape, result.element)
    tensors = [whole if value.type.rank else tensor_of(value.type) for value in op.operands]
    tensors.append(result if shift.is_last else whole)
    changes = zip(shift.starts, shift.rotations, shift.shape, tensors[-1].shape)
    unmoved = [not (start or rotations) and before == after for start, rotations, before, after in changes]
    return Site(op.signature, _rearranging_rule(tensors, unmoved), tuple(tensors), shift=shift)


def _rearranging_rule(tensors: Sequence[Tensor], unmoved: Sequence[bool]) -> Rule:
    builder = RuleBuilder([tensor.shape for tensor in tensors], len(tensors) - 1)
    for dim, size in enumerate(tensors[0].shape):
        builder.share(size, dim, Kind.PASS_THROUGH if unmoved[dim] else Kind.PERMUTATION)
    return builder.build()
