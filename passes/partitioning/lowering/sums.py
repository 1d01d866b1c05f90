"""Finds where combining partial sums can be put off: past ops that are linear in them, and out of loops."""

import math

from shardfold.dialect import ops
from shardfold.dialect.axes import is_prefix, merged, without_axes
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.nodes import Op, Value
from shardfold.passes.partitioning.context import behind_markers, splat_of
from shardfold.passes.partitioning.local.combiners import ADD, MAXIMUM, MINIMUM, MULTIPLY, Partial, combiner_for
from shardfold.passes.partitioning.trace import LocalType, Piece

ADDITIONS = (ADD, "stablehlo.subtract")
CONVERT = "stablehlo.convert"
_UNARY = (ops.TRANSPOSE, ops.RESHAPE, "stablehlo.negate")
_SCALINGS = (MULTIPLY, "stablehlo.divide")
MAY_BE_LINEAR = frozenset({*ADDITIONS, *_UNARY, *_SCALINGS, CONVERT})


def declared_partial(sharding: Sharding | None, element: str) -> Partial | None:
    if not (sharding and sharding.unreduced):
        return None
    name = (ADD, MAXIMUM, MINIMUM)[sharding.reduction]
    return Partial(merged(sharding.unreduced), combiner_for(name, element) or name)


def is_widening(op: Op) -> bool:
    return op.name == CONVERT and op.results[0].type.byte_size > op.operands[0].type.byte_size


def is_linear_in(op: Op, index: int) -> bool:
    """For all but additions: whether the op of a sum is the sum of the op of each term, up to rounding."""
    is_float = all("f" in value.type.element for value in (*op.operands, *op.results))
    if op.name in _SCALINGS:
        scale = splat_of(op.operands[1 - index])
        return bool(scale and math.isfinite(scale) and (op.name == MULTIPLY or (is_float and index == 0)))
    return op.name in _UNARY or (is_float and is_widening(op))


def is_scattered(term: Piece, type: LocalType) -> bool:
    """Whether the type only splits one dimension further, along axes that the term is still to be summed over."""
    changes = [pair for pair in zip(term.type.layout, type.layout) if pair[0] != pair[1]]
    if len(changes) != 1 or not term.partial or not is_prefix(*changes[0]):
        return False
    return not without_axes(changes[0][1], changes[0][0] + term.partial.axes)


def invariants(loop: Op) -> list[int]:
    body = loop.regions[1]
    return [index for index, value in enumerate(body.returned) if behind_markers(value) is body.arguments[index]]


def accumulations(loop: Op) -> dict[Op, int]:
    """The additions to carried values that nothing else in the loop reads."""
    condition, body = loop.regions
    found = {}
    for index, (argument, returned) in enumerate(zip(body.arguments, body.returned)):
        addition = behind_markers(returned, only_use=True)
        if addition.op and addition.op.name == ADD and len(addition.uses) == len(argument.uses) == 1:
            is_fed = any(behind_markers(value, only_use=True) is argument for value in addition.op.operands)
            if is_fed and addition.op.block is body and not condition.arguments[index].uses:
                found[addition.op] = index
    return found


def summed_terms(loop: Op) -> list[Value]:
    """The values that the loop makes only to add them, perhaps scaled or reshaped, to what it carries."""
    found, pending = [], [value for addition in accumulations(loop) for value in addition.operands]
    for value in pending:
        op = value.op
        if op is None or len(value.uses) > 1 or op.block is not loop.regions[1]:
            continue
        if op.name in ops.MARKERS or op.name in ADDITIONS:
            pending += op.operands
        elif op.name in MAY_BE_LINEAR:
            pending += [each for index, each in enumerate(op.operands) if is_linear_in(op, index)]
        else:
            found.append(value)
    return found
