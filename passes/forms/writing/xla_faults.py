"""Respells the ops that XLA's partitioner gets wrong, or aborts on, when they are split in a certain way.

Each mend gives an equivalent program, and leaves an op that is safe, or already mended, as it is.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import UnreadableAttribute
from shardfold.dialect.axes import total_size
from shardfold.dialect.bindings import ir, stablehlo
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.nodes import NEW, Graph, Op, Value

_CLAMP = "stablehlo.clamp"
_HAVE_INFINITY = ("f16", "bf16", "f32", "f64")


def avoid_xla_faults(graph: Graph) -> None:
    with Edits() as edits:
        for op in graph.walk():
            if mend := _MENDS.get(op.signature.name):
                mend(op, edits)


def _clamp_starts(op: Op, edits: Edits) -> None:
    """Along a split dimension, XLA drops an update whose start is out of range."""
    whole, update, *starts = op.operands
    for dim in sorted(_split_dims(whole, op.results[0])):
        start = starts[dim]
        last = min(whole.type.shape[dim] - update.type.shape[dim], _integer_range(start.type)[1])
        if not _is_within(start, last):
            low, high = (_constant(op, edits, start.type, bound) for bound in (0, last))
            edits.rewire(op, 2 + dim, _insert(op, edits, _CLAMP, [low, start, high], start.type))


def _crop_after_padding(op: Op, edits: Edits) -> None:
    """XLA aborts on a split dimension that has both interior padding and a negative edge."""
    (result,) = op.results
    lows, highs, gaps = map(op.signature.ints, ("edge_padding_low", "edge_padding_high", "interior_padding"))
    if not any(gaps[dim] and min(lows[dim], highs[dim]) < 0 for dim in _split_dims(op.operands[0], result)):
        return
    starts = [max(-low, 0) for low in lows]
    limits = [start + size for start, size in zip(starts, result.type.shape)]
    shape = [limit + max(-high, 0) for limit, high in zip(limits, highs)]
    padding = _arrays(
        edge_padding_low=[max(low, 0) for low in lows],
        edge_padding_high=[max(high, 0) for high in highs],
        interior_padding=gaps,
    )
    padded = _insert(op, edits, ops.PAD, list(op.operands), _reshaped(result.type, shape), padding)
    cropping = _arrays(start_indices=starts, limit_indices=limits, strides=[1] * len(shape))
    cropped = _insert(op, edits, ops.SLICE, [padded], result.type, cropping)
    padded.sharding = cropped.sharding = result.sharding
    replace_uses(result, cropped)
    edits.erase(op)


def _mend_reduction(op: Op, edits: Edits) -> None:
    count, reduced = len(op.results), op.signature.ints("dimensions")
    split = _split_dims(*op.operands[:count])
    if not split or any(result.sharding and result.sharding.unreduced for result in op.results):
        return  # an unreduced result is each device's share, as it stands
    if count == 1 and split.intersection(reduced) and not _is_all_reducible(op):
        assert op.operands[0].sharding is not None
        edits.reshard_operand(op, 0, _whole_along(op.operands[0].sharding, reduced))
    for result in op.results:
        if result.uses:
            _reduce_from_identity(op, result, edits)


def _is_all_reducible(reduce: Op) -> bool:
    """XLA makes an all-reduce of any body, and then compiles only these."""
    name = _combiner(reduce, 0).removeprefix("stablehlo.")
    is_logical = name in ("and", "or") and reduce.results[0].type.element == "i1"
    return is_logical or name in ("add", "multiply", "minimum", "maximum")


def _combiner(reduce: Op, index: int) -> str:
    """The name of the one op that makes that result of the body from its two arguments, if there is one."""
    body = reduce.regions[0]
    op = body.returned[index].op
    return op.name if op and set(op.operands) == set(body.arguments[index :: len(reduce.results)]) else ""


def _reduce_from_identity(op: Op, result: Value, edits: Edits) -> None:
    """XLA takes the initial value for the identity. So it counts it once for each device, and its simplifier, which
    then meets the pieces that resharding makes along any dimension, may count it again or drop it.
    """
    combiner, position = _combiner(op, result.index), len(op.results) + result.index
    initial = op.operands[position]
    identity, literal = _identity(combiner, initial.type), _literal_of(initial)
    if identity is None or (literal is not None and literal == _literal(initial.type, identity)):
        return
    edits.rewire(op, position, _constant(op, edits, initial.type, identity))
    spread_type = _reshaped(initial.type, result.type.shape)
    spread = _insert(op, edits, ops.BROADCAST, [initial], spread_type, _arrays(broadcast_dimensions=[]))
    if initial.type.element != result.type.element:
        spread = _insert(op, edits, "stablehlo.convert", [spread], result.type)
    _combine(result, combiner, spread, edits)


def _combine(value: Value, name: str, other: Value, edits: Edits) -> None:
    """The users of `value` get it combined with `other`."""
    assert value.op is not None
    combined = _new_op(value.op, name, [value, other], value.type)
    combined.results[0].sharding = value.sharding
    replace_uses(value, combined.results[0], lambda user: user is not combined)
    edits.insert_after(value, combined)


def _transform_whole_rows(op: Op, edits: Edits) -> None:
    """XLA distributes an FFT whose result has its last dimension on all the devices.

    It takes for granted that the operand is split alike, or fails, and that the pieces lie in the order of the
    devices, or gives wrong numbers.
    """
    (operand,), (result,) = op.operands, op.results
    sharding = result.sharding
    is_forward = stablehlo.FftTypeAttr(op.signature.attributes["fft_type"]).value == "FFT"
    if not is_forward or not sharding or len(sharding.dims) < 3:
        return
    mesh, axes = sharding.mesh, sharding.layout[-1]
    if not axes or total_size(axes) != mesh.device_count:
        return
    is_in_order = not mesh.device_ids and axes == tuple(axis for axis in mesh.axes if axis in axes)
    if is_in_order and operand.sharding and operand.sharding.layout == sharding.layout:
        return
    result.sharding = _whole_along(operand.sharding or sharding, [result.type.rank - 1])
    edits.reshard_operand(op, 0, result.sharding)
    edits.interpose(ops.RESHARD, result, sharding)


_MENDS: dict[str, Callable[[Op, Edits], None]] = {
    "stablehlo.dynamic_update_slice": _clamp_starts,
    ops.PAD: _crop_after_padding,
    "stablehlo.reduce": _mend_reduction,
    "stablehlo.fft": _transform_whole_rows,
}


def _split_dims(*values: Value) -> set[int]:
    layouts = [value.sharding.layout for value in values if value.sharding and value.type.is_static]
    return {dim for layout in layouts for dim, axes in enumerate(layout) if axes}


def _whole_along(sharding: Sharding, dims: Collection[int]) -> Sharding:
    return Sharding.of_layout(sharding.mesh, [() if dim in dims else axes for dim, axes in enumerate(sharding.layout)])


def _reshaped(type: ValueType, shape: Sequence[int]) -> ValueType:
    return ValueType(ir.RankedTensorType.get(list(shape), ir.ShapedType(type.handle).element_type))


def _is_within(start: Value, last: int) -> bool:
    limits = start.op.operands[::2] if start.op and start.op.name == _CLAMP else [start]
    literals = map(_literal_of, limits)
    return all(isinstance(each, ir.DenseIntElementsAttr) and 0 <= each[0] <= last for each in literals)


def _identity(combiner: str, type: ValueType) -> float | None:
    identities: dict[str, float] = {"add": 0, "multiply": 1} if type.is_plain else {}
    if _is_integer(type):
        low, high = _integer_range(type)
        identities |= {"minimum": high, "maximum": low, "and": -1 if low else high, "or": 0, "xor": 0}
    elif type.element in _HAVE_INFINITY:
        identities |= {"minimum": math.inf, "maximum": -math.inf}
    return identities.get(combiner.removeprefix("stablehlo."))


def _is_integer(type: ValueType) -> bool:
    return type.element.startswith(("i", "ui"))


def _integer_range(type: ValueType) -> tuple[int, int]:
    element = ir.IntegerType(ir.ShapedType(type.handle).element_type)
    low = 0 if element.is_unsigned or element.width == 1 else -(1 << (element.width - 1))
    return low, low + (1 << element.width) - 1


def _literal_of(value: Value) -> Any:
    return value.op.signature.attributes["value"] if value.op and value.op.name in ops.CONSTANTS else None


def _literal(type: ValueType, number: float) -> Any:
    if type.element.startswith("complex"):
        return UnreadableAttribute(f"dense<({number:e},{0:e})> : {type.handle}")  # as MLIR prints it
    if _is_integer(type):
        return ir.Attribute.parse(f"dense<{number}> : {type.handle}")
    element = ir.FloatAttr.get(ir.ShapedType(type.handle).element_type, number)
    return ir.DenseElementsAttr.get_splat(type.handle, element)


def _arrays(**entries: list[int]) -> dict[str, ir.Attribute]:
    return {key: ir.DenseI64ArrayAttr.get(numbers) for key, numbers in entries.items()}


def _constant(anchor: Op, edits: Edits, type: ValueType, number: float) -> Value:
    return _insert(anchor, edits, ops.CONSTANT, [], type, {"value": _literal(type, number)})


def _insert(
    anchor: Op,
    edits: Edits,
    name: str,
    operands: list[Value],
    type: ValueType,
    attributes: Mapping[str, Any] | None = None,
) -> Value:
    op = _new_op(anchor, name, operands, type, attributes)
    edits.insert_before(anchor, op)
    return op.results[0]


def _new_op(
    anchor: Op, name: str, operands: list[Value], type: ValueType, attributes: Mapping[str, Any] | None = None
) -> Op:
    op = Op(Signature(name, (type,), attributes), operands, anchor.block, anchor.handle, NEW)
    op.results = (Value(type, op),)
    return op
