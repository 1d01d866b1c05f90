"""What an op's regions and operands reveal of how it may be split, beyond its signature and types."""

import contextlib
import math
from typing import Any, NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir, stablehlo
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import Block, Op, Value
from shardfold.passes.graph.trips import direction_of
from shardfold.passes.partitioning.local.combiners import (
    ADD,
    IDEMPOTENT,
    MAXIMUM,
    MINIMUM,
    combiner_for,
    identity_number,
)

REDUCE, REDUCE_WINDOW = "stablehlo.reduce", "stablehlo.reduce_window"
GATHER, SELECT_AND_SCATTER = "stablehlo.gather", "stablehlo.select_and_scatter"
WITH_CONTEXT = frozenset({REDUCE, REDUCE_WINDOW, GATHER, SELECT_AND_SCATTER, ops.SCATTER, ops.CONCATENATE})

_PICKING = ops.MARKERS | {"stablehlo.select", "stablehlo.compare", "stablehlo.and", "stablehlo.or", MAXIMUM, MINIMUM}


class Context(NamedTuple):
    combiner: str | None = None  # the one op of its body. For select_and_scatter, what it selects by.
    is_picking: bool = False  # its body returns some of its arguments, as that of an argmax does
    starts_neutral: bool = False  # applying its initial value once more would change nothing
    starts_at_identity: bool = False
    ranges: tuple[tuple[int, int], ...] = ()  # dimensions of the table and the indices, where the index is a range


NO_CONTEXT = Context()


def context_of(op: Op) -> Context:
    name = op.signature.name
    if name in (REDUCE, REDUCE_WINDOW):
        combiner = _combiner(op.regions[0])
        if combiner is None:
            return Context(is_picking=all(inner.name in _PICKING for inner in op.regions[0].ops[:-1]))
        inits = op.operands[len(op.results) :]
        is_identity = all(splat_of(init) == identity_number(combiner, init.type.element) for init in inits)
        return Context(combiner, False, is_identity or combiner in IDEMPOTENT, is_identity)
    if name == SELECT_AND_SCATTER:
        select = op.regions[0]
        test = select.returned[0].op
        direction = direction_of(test) if test and test.operands == select.arguments else None
        order = combiner_for({"GE": MAXIMUM, "LE": MINIMUM}.get(direction or "", ""), op.results[0].type.element)
        return Context(order, starts_neutral=_combiner(op.regions[1]) == ADD and splat_of(op.operands[2]) == 0)
    if name == ops.SCATTER:
        return Context(_combiner(op.regions[0]), ranges=_ranges(op))
    return Context(ranges=_ranges(op)) if name == GATHER else NO_CONTEXT


def _combiner(body: Block) -> str | None:
    count, names = len(body.returned), set()
    for index, value in enumerate(body.returned):
        op = behind_markers(value).op
        if not op or set(map(behind_markers, op.operands)) != set(body.arguments[index::count]):
            return None
        names.add(combiner_for(op.name, value.type.element))
    return names.pop() if len(names) == 1 else None


def splat_of(value: Value) -> float | None:
    """The number that fills a constant."""
    while value.op and (value.op.name in ops.MARKERS or value.op.name in (ops.BROADCAST, ops.RESHAPE)):
        value = value.op.operands[0]
    attribute = value.op.signature.attributes["value"] if value.op and value.op.name in ops.CONSTANTS else None
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # complex
            splat: Any = attribute.get_splat_value()
            return float(splat.value)
    return None


class Indexing(NamedTuple):
    """The dimension numbers of a gather or scatter. The *slices* are the former's result or the latter's updates."""

    window_dims: list[int]  # of the slices
    collapsed_dims: list[int]  # of the table
    indexed_dims: list[int]  # of the table, in the order of an index's components
    table_batch_dims: list[int]
    vector_dim: int

    @classmethod
    def of(cls, signature: Signature) -> "Indexing":
        if signature.name == GATHER:
            n = stablehlo.GatherDimensionNumbers(signature.attributes["dimension_numbers"])
            return cls(
                n.offset_dims, n.collapsed_slice_dims, n.start_index_map, n.operand_batching_dims, n.index_vector_dim
            )
        n = stablehlo.ScatterDimensionNumbers(signature.attributes["scatter_dimension_numbers"])
        indexed = n.scattered_dims_to_operand_dims
        return cls(n.update_window_dims, n.inserted_window_dims, indexed, n.input_batching_dims, n.index_vector_dim)


def _ranges(op: Op) -> tuple[tuple[int, int], ...]:
    """`table[arange(n), ...]` never looks beyond its own row, so that dimension is as good as a batch."""
    indexing, table, indices = Indexing.of(op.signature), op.operands[0], op.operands[len(op.results)]
    joined = behind_markers(indices).op
    components = [indices]
    if joined and joined.name == ops.CONCATENATE and joined.signature.get("dimension") == indexing.vector_dim:
        components = joined.operands
    if len(components) != len(indexing.indexed_dims):
        return ()
    found: dict[int, int] = {}
    for table_dim, component in zip(indexing.indexed_dims, components):
        dim = _counting_dim(component)
        is_picked = table_dim in indexing.collapsed_dims
        if dim is not None and is_picked and indices.type.shape[dim] == table.type.shape[table_dim] > 1:
            found.setdefault(dim, table_dim)
    return tuple((table_dim, dim) for dim, table_dim in found.items())


def behind_markers(value: Value, *, only_use: bool = False) -> Value:
    while value.op and value.op.name in ops.MARKERS and not (only_use and len(value.uses) > 1):
        value = value.op.operands[0]
    return value


def _counting_dim(value: Value, depth: int = 8) -> int | None:
    """The dimension along which the value is 0, 1, 2, ..., if it varies along no other."""
    op = behind_markers(value).op
    if op is None or not depth or value.type.element not in ("i32", "i64", "ui32", "ui64"):
        return None
    if op.name == ops.IOTA:
        return int(op.signature.get("iota_dimension"))
    if op.name == "stablehlo.select":  # JAX wraps negative indices round
        test, plain = behind_markers(op.operands[0]).op, _counting_dim(op.operands[2], depth - 1)
        is_wrap = test and direction_of(test) == "LT" and splat_of(test.operands[1]) == 0
        return plain if test and is_wrap and _counting_dim(test.operands[0], depth - 1) is not None else None
    if op.name not in (ops.BROADCAST, ops.RESHAPE, "stablehlo.convert"):
        return None
    if (dim := _counting_dim(op.operands[0], depth - 1)) is None:
        return None
    before, after = op.operands[0].type.shape, value.type.shape
    if op.name == ops.BROADCAST:
        placed = op.signature.ints("broadcast_dimensions")[dim]
        return placed if after[placed] == before[dim] else None
    same = (
        d for d, size in enumerate(after) if size == before[dim] and math.prod(after[:d]) == math.prod(before[:dim])
    )
    return next(same, None)
