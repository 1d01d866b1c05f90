"""Tells the constraints that JAX adds on a mesh with Explicit axes from those that the user wrote.

There JAX restates each value's type as a constraint, and the module does not say that it has. Locations name the
primitive that made each op, which settles the matter. Without them it is read from where the constraints stand.
"""

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.nodes import Graph, Op, Value
from shardfold.passes.planning.manual import has_own_partitioner, is_manual
from shardfold.passes.shardy.xla_view import inline_calls

HINT_SCOPE = "shardfold_hint"
"""A `jax.named_scope` in which even a reshard is a hint."""

_REWRITTEN = "shardfold.rewritten"
_WRITTEN_BY_USERS = frozenset({"sharding_constraint", "reshard", "device_put"})
# Ops that are seldom a step within a primitive, so that with Explicit axes a constraint nearly always follows.
_TYPED = ops.DOTS | {
    f"stablehlo.{name}"
    for name in ("add", "subtract", "divide", "maximum", "exponential", "tanh", "sine", "cosine", "rsqrt", "transpose")
}


def mark_as_rewritten(module: ir.Operation) -> None:
    """Our `xla` form constrains every op too, and the user's own constraints are among those."""
    if _is_from_jax(module):
        module.attributes[_REWRITTEN] = ir.UnitAttr.get(module.context)


def drop_type_constraints(graph: Graph) -> int:
    """Removes the constraints that JAX added, and counts them. If there are any, calls end up inlined."""
    if not _has_explicit_axes(graph):
        return 0
    inline_calls(graph)
    constraints = [op for op in graph.landmarks(ops.CONSTRAINT) if not is_manual(op)]
    has_auto_axes = 2 * sum(map(_is_closed, constraints)) < sum(op.results[0].type.rank > 0 for op in constraints)
    added = [op for op in constraints if not (_is_needed(op) or _is_written(op, has_auto_axes))]
    with Edits() as edits:
        for op in added:
            replace_uses(op.results[0], op.operands[0])
            edits.erase(op)
    return len(added)


def _is_from_jax(module: ir.Operation) -> bool:
    return "sym_name" in module.attributes and str(module.attributes["sym_name"]).startswith('"jit_')


def _has_explicit_axes(graph: Graph) -> bool:
    if not _is_from_jax(graph.module) or _REWRITTEN in graph.module.attributes:
        return False
    constraints = [op for op in graph.landmarks(ops.CONSTRAINT) if not is_manual(op)]
    if any(map(_scopes_of, constraints)):
        return any(map(_comes_with_its_op, constraints))
    if not any(map(_says_nothing_new, constraints)):
        return False
    typed = [op for op in graph.walk() if op.name in _TYPED and op.results[0].type.rank and not is_manual(op)]
    return len(constraints) >= 3 and 4 * sum(map(_is_bare, typed)) <= len(typed)


def _scopes_of(op: Op) -> list[str]:
    """JAX's name stack, the primitive last. Empty if the op has no such location."""
    location = op.location
    while hasattr(location, "callee"):
        location = location.callee
    name: str = getattr(location, "name_str", "")
    return name.rstrip(":").split("/") if name else []


def _comes_with_its_op(constraint: Op) -> bool:
    source, scopes = constraint.operands[0].op, _scopes_of(constraint)
    is_computed = source is not None and (source.name in ops.DOTS or source.signature.is_elementwise)
    if source and is_computed and scopes and scopes[-1] not in _WRITTEN_BY_USERS:
        return scopes == _scopes_of(source)
    return HINT_SCOPE in scopes


def _says_nothing_new(constraint: Op) -> bool:
    """Nobody writes a constraint that the op's operands already imply."""
    source, sharding = constraint.operands[0].op, constraint.results[0].sharding
    if source is None or source.name == ops.CONSTRAINT:
        return False
    is_implied = source.signature.is_elementwise and all(value.sharding is sharding for value in source.operands)
    return is_implied or source.signature.is_scalar_broadcast


def _is_bare(op: Op | None) -> bool:
    """Whether the op lacks the constraint that Explicit axes would give it, as under `jax.sharding.auto_axes`."""
    if op is None or op.name not in _TYPED or not op.results[0].type.rank:
        return False
    return any(user.name != ops.CONSTRAINT for user, _ in op.results[0].uses)


def _is_closed(constraint: Op) -> bool:
    sharding = constraint.results[0].sharding
    return bool(sharding and sharding.dims and sharding.is_closed)


def _is_needed(constraint: Op) -> bool:
    """Some types are more than a hint: partial sums, a result with no sharding of its own, and a callback's data."""
    source, result = constraint.operands[0].op, constraint.results[0]
    if (result.sharding and result.sharding.unreduced) or (source and has_own_partitioner(source)):
        return True
    return any(
        has_own_partitioner(user) or (user.name == ops.RETURN and not user.block.function.results[index].sharding)
        for user, index in result.uses
    )


def _is_written(constraint: Op, has_auto_axes: bool) -> bool:
    value, result = constraint.operands[0], constraint.results[0]
    if not value.type.rank or HINT_SCOPE in (scopes := _scopes_of(constraint)):
        return False
    if scopes:
        # JAX reshards a constant by itself, to bring it onto the mesh.
        return scopes[-1] in _WRITTEN_BY_USERS and not (scopes[-1] == "reshard" and _is_constant(value))
    if has_auto_axes and _is_closed(constraint):  # JAX's own leave room for the Auto axes
        return True
    if value.op is None or value.op.name == ops.CONSTRAINT:  # a reshard, unless it changes nothing
        return value.sharding is not result.sharding
    neighbours = [*(operand.op for operand in value.op.operands), *(user for user, _ in result.uses)]
    return any(map(_is_bare, neighbours))


def _is_constant(value: Value) -> bool:
    while value.op and value.op.name == ops.CONSTRAINT:
        value = value.op.operands[0]
    return bool(value.op and (value.op.name in (*ops.CONSTANTS, ops.IOTA) or value.op.signature.is_scalar_broadcast))
