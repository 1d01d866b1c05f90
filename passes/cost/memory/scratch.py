"""The room that a kernel needs while it runs, beyond its inputs and outputs."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.axes import total_size
from shardfold.dialect.bindings import stablehlo
from shardfold.dialect.signature import Signature
from shardfold.passes.cost.fusion import FusedBody, Kernel, Role, elements_of
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind, local_shape
from shardfold.passes.partitioning.context import REDUCE_WINDOW, SELECT_AND_SCATTER, Indexing
from shardfold.passes.partitioning.sites import CONVOLUTION
from shardfold.passes.partitioning.strategies.reduction import TOP_K
from shardfold.passes.partitioning.trace import Compute, Piece, Reshard, Task

SORT = "stablehlo.sort"
_WINDOWS = (CONVOLUTION, REDUCE_WINDOW, SELECT_AND_SCATTER)
_INDEX_BYTES = 4
# XLA's figures for GPUs.
_BLAS_WORKSPACE = 4 << 20
_SLICING_BLAS_WORKSPACE = 32 << 20  # of a product that reads a dynamic slice in place
_MOST_MERGED_BYTES = 64 << 20


class Scratch(NamedTuple):
    stages: tuple[float, ...] = ()  # the buffers that data passes through in turn, each dead once the next is full
    workspace: float = 0  # held while the outputs are written
    widening: int = 1  # of the outputs


NO_SCRATCH = Scratch()


def collectives_of(task: Task) -> tuple[Collective, ...]:
    if isinstance(task, Reshard):
        return task.route.collectives
    return task.decision.strategy.collectives if isinstance(task, Compute) else ()


def scratch_of(body: FusedBody, back_end: str) -> dict[Kernel, Scratch]:
    """For the kernels that need any."""
    # A fused loop reads any type in any order, and the accelerators' products take either order.
    plain = set(body.returned)
    for kernel in body.kernels:
        if not (kernel.is_open or (back_end != "cpu" and kernel.task.op.name in ops.DOTS and kernel.product)):
            plain.update(kernel.inputs)
    found, slices = {}, set[Piece]()
    for kernel in body.kernels:
        task = kernel.task
        if isinstance(task, Compute) and task.op.name == "stablehlo.dynamic_slice":
            slices.update(task.outputs)
        if not (task.inputs and task.outputs) or kernel.role in (Role.LIGHT, Role.CONTROL):
            continue
        if isinstance(task, Compute) and task.op.name not in ops.STABLEHLO_COLLECTIVES:
            scratch = _of_op(task, back_end, reads_a_slice=not slices.isdisjoint(kernel.operands))
        else:
            scratch = _of_collectives(task, back_end, needs_plain=kernel.outputs[0] in plain)
        if scratch != NO_SCRATCH:
            found[kernel] = scratch
    for group in _merged_products(body) if back_end == "gpu" else ():
        joined = sum([kernel.task.inputs[1].type.local_bytes for kernel in group])
        found.update((kernel, Scratch(workspace=joined + _BLAS_WORKSPACE)) for kernel in group)
    if back_end == "cpu":
        found.update((kernel, Scratch(workspace=size)) for kernel, size in _reordering_products(body) if size)
    return found


def _widening(piece: Piece, back_end: str) -> int:
    """The CPU sends bf16, and slides windows over it, as f32."""
    return 2 if back_end == "cpu" and piece.type.tensor.element == "bf16" else 1


def _landings(task: Task, back_end: str) -> list[float]:
    """The result of each collective. The CPU has no reduce-scatter, and slices an all-reduce."""
    widening, sizes = _widening(task.inputs[0], back_end), []
    for kind, axes, result_bytes in collectives_of(task):
        if kind == CollectiveKind.REDUCE_SCATTER and back_end == "cpu":
            sizes.append(widening * result_bytes * total_size(axes))
        sizes.append(widening * result_bytes)
    return sizes


def _of_collectives(task: Task, back_end: str, *, needs_plain: bool) -> Scratch:
    """`needs_plain` is whether a reader takes the result only in its own type and with its dimensions in order."""
    collectives, source, target = collectives_of(task), task.inputs[0], task.outputs[0]
    if not collectives or len(task.outputs) > 1:
        return NO_SCRATCH
    stages, widening = _landings(task, back_end), _widening(source, back_end)
    if widening > 1 or collectives[0].kind == CollectiveKind.ALL_TO_ALL:
        stages.insert(0, widening * source.type.local_bytes)
    is_whole = stages[-1] <= widening * target.type.local_bytes  # and not still to be sliced
    if is_whole and not (needs_plain and (widening > 1 or _joins_inner_dimension(source, target))):
        return Scratch(tuple(stages[:-1]), widening=widening)
    return Scratch(tuple(stages))


def _joins_inner_dimension(source: Piece, target: Piece) -> bool:
    """A collective lays the devices' parts end to end, which joins them along the outermost dimension."""
    before, after = (local_shape(piece.type.tensor.shape, piece.type.layout) for piece in (source, target))
    spread = [(old, new) for old, new in zip(before, after) if new > 1]
    return any(new > old for old, new in spread[1:])


def _of_op(task: Compute, back_end: str, *, reads_a_slice: bool) -> Scratch:
    name, source, target = task.op.name, task.inputs[0], task.outputs[0]
    stages, widening, workspace = _landings(task, back_end), _widening(source, back_end), 0.0
    if name in _WINDOWS:
        # The operand is copied to join its halos, or to be widened.
        if stages or widening > 1:
            stages.append(max([widening * source.type.local_bytes, *stages]))
        is_prefix_sum = name == REDUCE_WINDOW and target.type.local_bytes == source.type.local_bytes
        if widening > 1 or is_prefix_sum:  # which is summed in blocks first
            stages.append(widening * target.type.local_bytes)
        if name == CONVOLUTION and back_end == "gpu":
            workspace = task.inputs[1].type.local_bytes  # in the library's order of dimensions
        if name == SELECT_AND_SCATTER and back_end != "tpu":
            # It becomes a scatter, at indices that a window picks. The CPU also stores those to pick from.
            listed = elements_of(task.inputs[1]) + elements_of(source) * (back_end == "cpu")
            workspace = _INDEX_BYTES * source.value.type.rank * listed
    elif name == ops.SCATTER and back_end == "cpu":
        workspace = _scatter_copies(task)
    elif name in ops.DOTS and back_end == "gpu":
        workspace = _SLICING_BLAS_WORKSPACE if reads_a_slice else _BLAS_WORKSPACE
    elif task.op.signature.label in TOP_K and (back_end != "cpu" or widening > 1):
        workspace = 2 * _INDEX_BYTES * elements_of(source)  # it sorts keys and indices
    return Scratch(tuple(stages), workspace)


def _scatter_copies(task: Compute) -> float:
    """The CPU scatters only with every index spelled out, and with the updates' windows innermost."""
    indexing, count = Indexing.of(task.op.signature), len(task.outputs)
    indices, updates = task.inputs[count], task.inputs[count + 1]
    given, implied = len(indexing.indexed_dims), len(indexing.table_batch_dims)
    spelled = _INDEX_BYTES * elements_of(indices) * (given + implied) / (given or 1) if implied else 0
    is_in_order = all(dim >= updates.value.type.rank - len(indexing.window_dims) for dim in indexing.window_dims)
    return spelled + (0 if is_in_order else updates.type.local_bytes)


def _reordering_products(body: FusedBody) -> Iterator[tuple[Kernel, float]]:
    """With the bytes that each copies. A fused loop writes its only reader's order itself, unless it normalises."""
    reads = Counter(piece for kernel in body.kernels for piece in kernel.inputs)
    reduced, pliable = set[Piece](), set[Piece]()
    for kernel in body.kernels:
        task = kernel.task
        if kernel.role is Role.REDUCTION:
            reduced.update(task.outputs)
        elif kernel.role is Role.LIGHT and reduced.isdisjoint(kernel.inputs):
            pliable.update(piece for piece in kernel.outputs if reads[piece] == 1)
        elif kernel.product and task.op.name == "stablehlo.dot_general":
            copied = _reordered_operands(task.op.signature, *(piece.value.type.rank for piece in task.inputs))
            yield kernel, sum([task.inputs[at].type.local_bytes for at in copied if kernel.operands[at] not in pliable])


@functools.lru_cache(maxsize=1024)
def _reordered_operands(product: Signature, lhs_rank: int, rhs_rank: int) -> tuple[int, ...]:
    """The CPU multiplies [batch, rows, depth] by [batch, depth, columns], or by a matrix in either order."""
    numbers = stablehlo.DotDimensionNumbers(product.attributes["dot_dimension_numbers"])
    batch, depth = len(numbers.lhs_batching_dimensions), len(numbers.lhs_contracting_dimensions)
    lhs = numbers.lhs_batching_dimensions + numbers.lhs_contracting_dimensions
    rhs = numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions
    in_order = (
        lhs == [*range(batch), *range(lhs_rank - depth, lhs_rank)],
        rhs == list(range(batch + depth)) or (rhs_rank == 2 and not batch),
    )
    return tuple(at for at, is_in_order in enumerate(in_order) if not is_in_order)


def _merged_products(body: FusedBody) -> list[list[Kernel]]:
    """Small products of one left operand become one, of a concatenation of their right operands."""
    groups = defaultdict(list)
    for kernel in body.kernels:
        task = kernel.task
        if not (kernel.product and task.op.name in ops.DOTS):
            continue
        if task.inputs[1].type.local_bytes + task.outputs[0].type.local_bytes <= _MOST_MERGED_BYTES:
            groups[task.inputs[0], task.op.signature.attributes.get("dot_dimension_numbers")].append(kernel)
    return [group for group in groups.values() if len(group) > 1]
