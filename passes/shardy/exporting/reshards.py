"""The few reshards that Shardy makes explicit, because XLA's partitioner would choose badly."""

import functools
import math

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, merged
from shardfold.dialect.factors import Kind, Rule
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import Graph, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.exporting.concatenate import common_layout


def layout_of(value: Value) -> Layout:
    return (value.sharding and value.sharding.layout) or ((),) * value.type.rank


def insert_minimal_reshards(graph: Graph, rules: RuleBook) -> None:
    with Edits() as edits:
        for op in graph.landmarks(*ops.DOTS, ops.CONCATENATE):
            values = (*op.operands, *op.results)
            shardings = {value.sharding for value in values}
            meshes = {sharding.mesh.axes for sharding in shardings if sharding and not sharding.mesh.is_empty}
            if len(meshes) != 1 or not any(meshes) or not (rule := rules.rule_of(op)) or rule.custom:
                continue
            if op.name == ops.CONCATENATE:
                if len(shardings) > 1:
                    _align_concatenate(op, rule, edits)
            elif (wanted := op.results[0].sharding) and (natural := _natural_layout(rule, *map(layout_of, values))):
                _produce_as(op.results[0], wanted.replace(dims=Sharding.of_layout(wanted.mesh, natural).dims), edits)


def _produce_as(result: Value, sharding: Sharding, edits: Edits) -> None:
    wanted = result.sharding or Sharding.empty(sharding.mesh, result.type.rank, closed=True)
    result.sharding = sharding
    edits.interpose(ops.RESHARD, result, wanted)


@functools.lru_cache(maxsize=4096)
def _natural_layout(rule: Rule, lhs: Layout, rhs: Layout, result: Layout) -> Layout | None:
    """For a dot whose result asks for the contracted axes in place of an operand's: what the operands give."""
    on_factor: dict[int, Axes] = {}
    owners: dict[int, list[int]] = {}
    for side, layout in enumerate((lhs, rhs)):
        for members, axes in zip(rule.mappings[side], layout):
            if len(members) > 1 or on_factor.setdefault(members[0], axes) != axes:
                return None
            owners.setdefault(members[0], []).append(side)
    free = [
        [axis for factor, axes in on_factor.items() if owners[factor] == [side] for axis in axes] for side in (0, 1)
    ]
    if any(one.overlaps(other) for one in free[0] for other in free[1]):
        return None
    natural = tuple(on_factor.get(members[0], ()) for members in rule.mappings[2])
    differing = [dim for dim, axes in enumerate(result) if axes != natural[dim]]
    contracted = merged(
        axis for index, factor in enumerate(rule.factors) if factor.kind == Kind.REDUCTION for axis in on_factor[index]
    )
    if len(differing) != 1 or not natural[dim := differing[0]] or not contracted or result[dim] != contracted:
        return None
    sizes = [math.prod(rule.factors[members[0]].size for members in mapping) for mapping in rule.mappings]
    return natural if sizes[2] <= max(sizes[side] for side in owners[rule.mappings[2][dim][0]]) else None


def _align_concatenate(op: Op, rule: Rule, edits: Edits) -> None:
    values = (*op.operands, *op.results)
    mesh = _most_common_mesh([value.sharding for value in values if value.sharding and not value.sharding.is_empty])
    if mesh is None:
        return
    layout = common_layout(
        rule, op.signature.get("dimension"), tuple((value.type.element_count, layout_of(value)) for value in values)
    )
    common = Sharding.of_layout(mesh, layout)
    for index, value in enumerate(values):
        elsewhere = value.sharding and not value.sharding.is_empty and value.sharding.mesh != mesh
        if elsewhere or layout_of(value) != layout:
            if index < len(op.operands):
                edits.reshard_operand(op, index, common)
            else:
                _produce_as(value, common, edits)


def _most_common_mesh(shardings: list[Sharding]) -> Mesh | None:
    """On a tie, the first to reach that count."""
    counts: dict[Mesh | None, int] = {None: 0}
    best = None
    for sharding in shardings:
        counts[sharding.mesh] = counts.get(sharding.mesh, 0) + 1
        best = sharding.mesh if counts[sharding.mesh] > counts[best] else best
    return best


def reshard_single_device_ops(graph: Graph) -> None:
    """Data reaches and leaves a single device by way of a replica on the global mesh."""
    whole = next((mesh for mesh in graph.meshes.values() if mesh.axes), None)
    if whole is None or not any(mesh.is_single_device for mesh in graph.meshes.values()):
        return
    with Edits() as edits:
        for op in graph.walk():
            device = next((r.sharding for r in op.results if r.sharding and r.sharding.mesh.is_single_device), None)
            if device is None or op.name == ops.RESHARD:
                continue
            for index, operand in enumerate(op.operands):
                if operand.type.is_tensor:
                    replica = Sharding.empty(whole, operand.type.rank, closed=True)
                    if operand.sharding not in (None, replica):
                        edits.reshard_operand(op, index, replica)
                    edits.reshard_operand(op, index, device)
            for result in reversed(op.results):
                if result.type.is_tensor:
                    edits.interpose(ops.RESHARD, result, Sharding.empty(whole, result.type.rank, closed=True))
