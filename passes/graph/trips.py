"""How often a loop runs."""

from typing import Any, TypeAlias

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir, stablehlo
from shardfold.passes.graph.nodes import Op, Value

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}
_NO_CAP = 2**31 - 1  # as people write it

RUN_SHARE = "shardfold.run_share"
"""On the call of one of several programs that are planned together: the fraction of the runs that are its."""

Times: TypeAlias = Any
"""A count, perhaps scaled by such a share. Compiled, `int` would refuse a fraction, and `float` convert a count."""


def trip_count(loop: Op) -> int | None:
    """For a counter that is compared with a constant, as in a scan. None if it is known only at run time.

    If other tests may end the loop sooner, as in an iterative solver, this is its cap.
    """
    tests = _tests(loop)
    counts = [count for test in tests if (count := _trips_allowed(loop, test)) is not None]
    return min((count for count in counts if len(tests) == 1 or count < _NO_CAP), default=None)


def is_capped(loop: Op) -> bool:
    """Whether the loop may stop short of its trip count."""
    return trip_count(loop) is not None and any(_trips_allowed(loop, test) is None for test in _tests(loop))


def _tests(loop: Op) -> list[Op | None]:
    """What must all hold for the loop to go on."""
    found = [_test_behind(loop.regions[0].returned[0])]
    for test in found:
        if test and test.name == "stablehlo.and":
            found += dict.fromkeys(op for value in test.operands if (op := _test_behind(value)) not in found)
    return [test for test in found if not test or test.name != "stablehlo.and"]


def _test_behind(truth: Value) -> Op | None:
    """JAX turns a weakly typed truth value into a plain one with `!= false`."""
    test = _see_through(truth).op
    if test and direction_of(test) == "NE" and test.operands[0].type.element == "i1":
        return _see_through(test.operands[0]).op if _constant(test.operands[1], None) == 0 else test
    return test


def direction_of(test: Op) -> str | None:
    attribute = test.signature.attributes["comparison_direction"] if test.name == "stablehlo.compare" else None
    return None if attribute is None else str(stablehlo.ComparisonDirectionAttr(attribute).value)


def _trips_allowed(loop: Op, test: Op | None) -> int | None:
    if test is None or (direction := direction_of(test)) not in _MIRRORED:
        return None
    counter, limit = map(_see_through, test.operands)
    if _constant(counter, loop) is not None:
        counter, limit, direction = limit, counter, _MIRRORED[direction]
    bound = _constant(limit, loop)
    if bound is None or counter not in loop.regions[0].arguments:
        return None
    start, step = _constant(loop.operands[counter.index], None), _step(loop, counter.index)
    if start is None or not step:
        return None
    return max(0, -((start - bound - {"LE": 1, "GE": -1}.get(direction, 0)) // step))


def _step(loop: Op, index: int) -> int | None:
    """The constant that each trip adds to that carried value."""
    body = loop.regions[1]
    update = _see_through(body.returned[index]).op
    if update is None or update.name not in ("stablehlo.add", "stablehlo.subtract"):
        return None
    first, second = map(_see_through, update.operands)
    if update.name == "stablehlo.add" and second is body.arguments[index]:
        first, second = second, first
    step = _constant(second, loop) if first is body.arguments[index] else None
    return step and (step if update.name == "stablehlo.add" else -step)


def _see_through(value: Value) -> Value:
    while value.op and value.op.name in (ops.RESHARD, ops.CONSTRAINT, ops.BROADCAST, "stablehlo.convert"):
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
