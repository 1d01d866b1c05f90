"""Ops that need some dimensions whole and are parallel over the others."""

from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.factors import Kind, Rule
from shardfold.dialect.rules.registry import OpFacts, rule


@rule("stablehlo.sort")
def sort(op: OpFacts) -> Rule:
    factors = op.new_rule()
    # As in Shardy, a negative dimension matches none.
    sorted_dim = op.signature.get("dimension", -1)
    for dim, size in enumerate(op.result):
        if dim == sorted_dim:
            # With no other dimension to move the axes to, they could only be gathered.
            alone = all(other == 1 for index, other in enumerate(op.result) if index != dim)
            factors.share(size, dim, Kind.NEED_REPLICATION, blocked=alone)
        else:
            factors.share(size, dim)
    return factors.build()


@rule("stablehlo.fft")
def fft(op: OpFacts) -> Rule:
    factors = op.new_rule()
    shape = op.shapes[0]
    batch_rank = len(shape) - len(op.signature.ints("fft_length"))
    factors.share_leading(shape[:batch_rank])
    for dim in range(batch_rank, len(shape)):
        factors.share(shape[dim], dim, Kind.NEED_REPLICATION, blocked=shape[dim] != op.result[dim])
    return factors.build()


@rule("stablehlo.cholesky", "@Cholesky")
def cholesky(op: OpFacts) -> Rule | None:
    if len(set(op.shapes)) != 1 or len(shape := op.shapes[0]) < 2:
        return None
    factors = op.new_rule()
    for dim, size in enumerate(shape):
        factors.share(size, dim, Kind.PASS_THROUGH if dim < len(shape) - 2 else Kind.NEED_REPLICATION)
    return factors.build()


@rule("stablehlo.triangular_solve")
def triangular_solve(op: OpFacts) -> Rule:
    factors = op.new_rule()
    a, b, result = 0, 1, 2
    rows, columns = len(op.result) - 2, len(op.result) - 1
    transposed = stablehlo.TransposeAttr(op.signature.attributes["transpose_a"]).value != "NO_TRANSPOSE"
    a_rows, a_columns = (columns, rows) if transposed else (rows, columns)
    if op.signature.get("left_side"):
        places = [{a: a_rows, b: rows}, {b: columns, result: columns}, {a: a_columns, result: rows}]
    else:
        places = [{b: rows, result: rows}, {a: a_columns, b: columns}, {a: a_rows, result: columns}]
    factors.share_leading(op.result[:rows])
    for place in places:
        slot, dim = next(iter(place.items()))
        factors.add(op.shapes[slot][dim], place, Kind.NEED_REPLICATION)
    return factors.build()


@rule("stablehlo.rng_bit_generator")
def rng_bit_generator(op: OpFacts) -> Rule:
    factors = op.new_rule()
    state, new_state, output = 0, 1, 2
    for dim, size in enumerate(op.shapes[state]):
        factors.add(size, {state: dim, new_state: dim}, Kind.NEED_REPLICATION, blocked=True)
    for dim, size in enumerate(op.shapes[output]):
        factors.add(size, {output: dim})
    return factors.build()
