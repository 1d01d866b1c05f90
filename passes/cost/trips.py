"""How often a loop runs."""

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir, stablehlo
from shardfold.passes.graph.nodes import Op, Value


def trip_count(loop: Op) -> int | None:
    """For a counter that is compared with a constant, as in a scan. None if it is known only at run time."""
    condition, body = loop.regions
    test = _see_through(condition.returned[0]).op
    if test is None or test.name != "stablehlo.compare":
        return None
    counter, bound = test.operands[0], _constant(test.operands[1], loop)
    direction = stablehlo.ComparisonDirectionAttr(test.signature.attributes["comparison_direction"]).value
    if bound is None or counter not in condition.arguments or direction not in ("LT", "LE", "GT", "GE", "NE"):
        return None
    start = _constant(loop.operands[counter.index], None)
    update = _see_through(body.returned[counter.index]).op
    if start is None or update is None or update.name not in ("stablehlo.add", "stablehlo.subtract"):
        return None
    step = _constant(update.operands[1], loop) or _constant(update.operands[0], loop)
    if not step:
        return None
    step *= 1 if update.name == "stablehlo.add" else -1
    return len(range(start, bound + {"LE": 1, "GE": -1}.get(direction, 0), step))


def _see_through(value: Value) -> Value:
    while value.op and value.op.name in (ops.RESHARD, ops.CONSTRAINT, "stablehlo.convert"):
        value = value.op.operands[0]
    return value


def _constant(value: Value, loop: Op | None) -> int | None:
    """Also follows a value that `loop` carries around unchanged."""
    value = _see_through(value)
    if value.op is None and loop and value.block.owner is loop:
        body = loop.regions[1]
        is_invariant = _see_through(body.returned[value.index]) is body.arguments[value.index]
        return _constant(loop.operands[value.index], None) if is_invariant else None
    attribute = value.op.signature.attributes["value"] if value.op and value.op.name in ops.CONSTANTS else None
    return int(attribute[0]) if isinstance(attribute, ir.DenseIntElementsAttr) else None
