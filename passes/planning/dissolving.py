"""Replaces a manual computation by its body at full size, where that computes the same.

That holds if each device's block of the results comes from its own block of the operands, by ops that would do the
same to a larger block. The ops' rules tell. Such a computation then binds no mesh.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.bindings import ir
from shardfold.dialect.factors import Kind
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.editing import Edits, copy_op, replace_uses
from shardfold.passes.graph.nodes import Graph, ManualComputation, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.planning.manual import boundary_shardings, is_manual, manual_computations, numbers_devices

_REDUCE = "stablehlo.reduce"
# With the elementwise ones, the ops whose attributes say nothing of sizes.
_SIZELESS = ops.DOTS | {ops.BROADCAST, ops.RESHAPE, _REDUCE, "stablehlo.transpose"}

_Dimension = tuple[Value, int]


def dissolve_manual_computations(graph: Graph, rules: RuleBook) -> None:
    """For a graph whose calls are inlined."""
    for op in manual_computations(graph):
        if not is_manual(op) and _is_simple(op) and (splits := _splits(op, rules)) is not None:
            _inline(op, splits)


def _is_simple(op: ManualComputation) -> bool:
    body = op.regions[0]
    if numbers_devices(op) or any(sharding.unreduced for sharding in boundary_shardings(op)):
        return False
    return all(value.type.is_plain for value in body.arguments) and all(
        inner.signature.is_removable
        and inner.name != ops.CUSTOM_CALL
        and (inner.name == _REDUCE or not inner.regions)
        and all(result.type.is_plain for result in inner.results)
        for inner in body.ops[:-1]
    )


def _splits(op: ManualComputation, rules: RuleBook) -> dict[_Dimension, Axes] | None:
    """The manual axes along which the body's dimensions are blocks of larger ones. None if they contradict."""
    body = op.regions[0]
    known: list[tuple[_Dimension, Axes]] = []
    for value, sharding in zip([*body.arguments, *body.returned], boundary_shardings(op)):
        for dim, axes in enumerate(sharding.layout):
            known.append(((value, dim), tuple(a for a in axes if a.name in op.manual_axes and a.size > 1)))
    alike: dict[_Dimension, list[_Dimension]] = defaultdict(list)
    for inner in body.ops[:-1]:
        for dimensions, may_grow in _factors(inner, rules):
            known += [] if may_grow else [(each, ()) for each in dimensions]
            for each in dimensions:
                alike[each] += dimensions
    splits: dict[_Dimension, Axes] = {}
    while known:
        dimension, axes = known.pop()
        if dimension not in splits:
            splits[dimension] = axes
            known += [(other, axes) for other in alike[dimension]]
        elif splits[dimension] != axes:
            return None
    used = [(value, axis.name) for (value, _), axes in splits.items() for axis in axes]
    return splits if len(used) == len(set(used)) else None


def _factors(op: Op, rules: RuleBook) -> list[tuple[list[_Dimension], bool]]:
    """For each factor, the dimensions that it leads, and whether the op does the same to more of it."""
    values = (*op.operands, *op.results)
    rule = rules.rule_of(op) if op.name in _SIZELESS or op.signature.is_elementwise else None
    if rule is None or rule.custom:
        is_iota = op.name == ops.IOTA
        dimensions = [(value, dim) for value in values for dim in range(value.type.rank)]
        return [([each], is_iota and each[1] != op.signature.get("iota_dimension")) for each in dimensions]
    led: dict[int, list[_Dimension]] = defaultdict(list)
    for value, mapping in zip(values, rule.mappings):
        for dim, members in enumerate(mapping):
            led[members[0]].append((value, dim))
    minor = {factor for members in itertools.chain(*rule.mappings) for factor in members[1:]}
    kept = set.intersection(*({members[0] for members in mapping} for mapping in rule.mappings[len(op.operands) :]))
    # A reshape's factor that only the result has is no new dimension, but a piece of the operand's.
    given = {members[0] for members in rule.mappings[0]} if op.name == ops.RESHAPE else kept
    return [
        (dims, f in (kept & given) - minor and rule.factors[f].kind == Kind.PASS_THROUGH) for f, dims in led.items()
    ]


def _inline(op: ManualComputation, splits: dict[_Dimension, Axes]) -> None:
    body = op.regions[0]
    types = {value.type.handle: value.type for value in (*op.operands, *op.results)}
    signature_of: Callable[..., Signature] = functools.cache(_retyped)

    def grown(value: Value) -> ValueType:
        shape = [size * total_size(splits.get((value, dim), ())) for dim, size in enumerate(value.type.shape)]
        if tuple(shape) == value.type.shape:
            return value.type
        handle = ir.RankedTensorType.get(shape, ir.ShapedType(value.type.handle).element_type)
        return types.setdefault(handle, ValueType(handle))

    copies: dict[Value, Value] = dict(zip(body.arguments, op.operands))
    with Edits() as edits:
        for inner in body.ops[:-1]:
            copy = copy_op(inner, copies, op.block)
            copy.signature = signature_of(inner.signature, tuple(map(grown, inner.results)))
            for result, type in zip(copy.results, copy.signature.result_types):
                result.type = type
            edits.insert_before(op, copy)
        for result, returned in zip(op.results, body.returned):
            replace_uses(result, copies[returned])
        edits.erase(op)


def _retyped(old: Signature, types: tuple[ValueType, ...]) -> Signature:
    return Signature(old.name, types, old.attributes, has_regions=old.is_landmark, is_elementwise=old.is_elementwise)
