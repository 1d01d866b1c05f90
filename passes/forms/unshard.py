"""Removes a module's shardings, which leaves the program that they must not change."""

from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING
from shardfold.dialect.bindings import ir, sdy

_IDENTITIES = ops.SDY_COLLECTIVES | ops.EDGES | {ops.CONSTRAINT, ops.RESHARD, ops.BARRIER}


def unshard(module: ir.Operation) -> bool:
    """Returns whether the module now runs on one device.

    It does not if it has manual computations. Their bodies are written for their shardings, so they stay as they
    are, and get and give replicated values.
    """
    found: list[Any] = []
    module.walk(lambda op: found.append(op) or ir.WalkResult.ADVANCE)  # type: ignore[func-returns-value]
    manual = [op for op in found if op.name == ops.MANUAL_COMPUTATION]
    with module.context:
        for op in found:
            if op.name in _IDENTITIES:
                op.result.replace_all_uses_with(op.operands[0])
                op.erase()
            elif op.name == ops.GROUP or (op.name == ops.MESH and not manual):
                op.erase()
            else:
                _remove_shardings(op)
        for op in manual:
            if not _is_within_manual(op):
                _fence(op)
        if not manual:
            module.attributes["mhlo.num_partitions"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 1)
    return not manual


def _remove_shardings(op: Any) -> None:
    attributes = op.attributes
    for key in ("in_shardings", "out_shardings") if op.name == ops.NAMED_COMPUTATION else (SHARDING,):
        if key in attributes:
            del attributes[key]
    for key in ("arg_attrs", "res_attrs") if op.name == ops.FUNCTION else ():
        if key in attributes:
            kept = [{each.name: each.attr for each in entry if each.name != SHARDING} for entry in attributes[key]]
            attributes[key] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, kept)))


def _is_within_manual(op: Any) -> bool:
    while op := op.parent:
        if op.name == ops.MANUAL_COMPUTATION:
            return True
    return False


def _fence(op: Any) -> None:
    """Keeps XLA from propagating a manual computation's shardings into the rest."""

    def replicated(value: Any, like: Any, point: ir.InsertionPoint) -> ir.Operation:
        dims = [sdy.DimensionShardingAttr.get([], True)] * value.type.rank
        attributes = {"sharding": sdy.TensorShardingAttr.get(sdy.TensorShardingAttr(like).mesh_or_ref, dims)}
        return ir.Operation.create(ops.CONSTRAINT, [value.type], [value], attributes, loc=op.location, ip=point)

    def splittable(values: Any, key: str) -> list[tuple[int, Any, Any]]:
        pairs = enumerate(zip(values, sdy.TensorShardingPerValueAttr(op.attributes[key]).shardings))
        return [
            (index, value, sharding)
            for index, (value, sharding) in pairs
            if isinstance(value.type, ir.RankedTensorType) and sdy.TensorShardingAttr(sharding).dimension_shardings
        ]

    for index, operand, sharding in splittable(op.operands, "in_shardings"):
        op.operands[index] = replicated(operand, sharding, ir.InsertionPoint(op)).result
    for _, result, sharding in splittable(op.results, "out_shardings"):
        constraint = replicated(result, sharding, ir.InsertionPoint.after(op))
        result.replace_all_uses_except(constraint.result, constraint)
