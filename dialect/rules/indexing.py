"""Gather and scatter."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind, Rule, RuleBuilder
from shardfold.dialect.rules.registry import OpFacts, rule


class _Indexing(NamedTuple):
    """The dimension numbers of both ops. The *slices* are a gather's result or a scatter's updates."""

    window_dims: Sequence[int]
    collapsed_dims: Sequence[int]
    operand_batching_dims: Sequence[int]
    indices_batching_dims: Sequence[int]
    index_vector_dim: int

    def pair_up(self, operand_rank: int, slices_rank: int) -> Iterator[tuple[int | None, int | None]]:
        """For each dimension of the slices, the matching one of the operand and of the indices."""
        skipped = {*self.collapsed_dims, *self.operand_batching_dims}
        windows = (dim for dim in range(operand_rank) if dim not in skipped)
        batches = (dim for dim in range(slices_rank + 1) if dim != self.index_vector_dim)
        explicit = dict(zip(self.indices_batching_dims, self.operand_batching_dims))
        for dim in range(slices_rank):
            if dim in self.window_dims:
                yield next(windows), None
            else:
                batch = next(batches)
                yield explicit.get(batch), batch

    def add_index_vector(self, op: OpFacts, factors: RuleBuilder, indices: int) -> None:
        if (dim := self.index_vector_dim) < len(op.shapes[indices]):
            factors.add(op.shapes[indices][dim], {indices: dim}, Kind.NEED_REPLICATION)


def _on(slots: Sequence[int], dim: int | None) -> dict[int, int]:
    return {} if dim is None else dict.fromkeys(slots, dim)


@rule("stablehlo.gather")
def gather(op: OpFacts) -> Rule:
    numbers = stablehlo.GatherDimensionNumbers(op.signature.attributes["dimension_numbers"])
    indexing = _Indexing(
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.operand_batching_dims,
        numbers.start_indices_batching_dims,
        numbers.index_vector_dim,
    )
    factors = op.new_rule()
    operand, indices, slices = 0, 1, 2
    table = op.shapes[operand]
    for dim, (operand_dim, indices_dim) in enumerate(indexing.pair_up(len(table), len(op.result))):
        size = op.result[dim]
        if operand_dim is None or indices_dim is not None or table[operand_dim] == size:
            factors.add(size, _on([operand], operand_dim) | _on([indices], indices_dim) | {slices: dim})
        elif size == 1:
            factors.add(table[operand_dim], {operand: operand_dim}, Kind.REDUCTION)
            factors.add(1, {slices: dim}, Kind.NEED_REPLICATION)
        else:
            factors.add(table[operand_dim], {operand: operand_dim, slices: dim}, Kind.NEED_REPLICATION, blocked=True)
    for dim in indexing.collapsed_dims:
        factors.add(table[dim], {operand: dim}, Kind.NEED_REPLICATION if table[dim] == 1 else Kind.REDUCTION)
    indexing.add_index_vector(op, factors, indices)
    return factors.build()


@rule(ops.SCATTER)
def scatter(op: OpFacts) -> Rule:
    numbers = stablehlo.ScatterDimensionNumbers(op.signature.attributes["scatter_dimension_numbers"])
    indexing = _Indexing(
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.input_batching_dims,
        numbers.scatter_indices_batching_dims,
        numbers.index_vector_dim,
    )
    factors = op.new_rule()
    indices = len(op.result_slots)
    tables, updates = [*range(indices), *op.result_slots], range(indices + 1, op.operand_count)
    table, slices = op.result, op.shapes[updates[0]]
    for dim, (table_dim, indices_dim) in enumerate(indexing.pair_up(len(table), len(slices))):
        places = _on(tables, table_dim) | _on([indices], indices_dim) | _on(updates, dim)
        if table_dim is None:
            factors.add(slices[dim], places, Kind.REDUCTION if op.reduces_plainly else Kind.NEED_REPLICATION)
        elif indices_dim is not None or table[table_dim] == slices[dim]:
            factors.add(slices[dim], places)
        else:
            factors.add(table[table_dim], _on(tables, table_dim), Kind.NEED_REPLICATION)
            factors.add(slices[dim], _on(updates, dim), Kind.NEED_REPLICATION)
    for dim in indexing.collapsed_dims:
        factors.add(table[dim], _on(tables, dim))
    indexing.add_index_vector(op, factors, indices)
    return factors.build()
