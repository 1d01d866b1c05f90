"""Cancels and fuses the `sdy` collectives that a module spells out."""

import itertools
import re
from collections.abc import Callable, Mapping

from shardfold.dialect import ops
from shardfold.dialect.attributes import axis_list_text, read_axis_lists
from shardfold.dialect.axes import Axes, joined, total_size
from shardfold.dialect.bindings import ir
from shardfold.dialect.sharding import Layout, Sharding, are_equivalent
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.editing import Edits, replace_uses
from shardfold.passes.graph.nodes import ERASED, NEW, Graph, Op, Value

_GATHER, _SLICE, _REDUCE = "sdy.all_gather", "sdy.all_slice", "sdy.all_reduce"
_SCATTER, _ALL_TO_ALL, _PERMUTE = "sdy.reduce_scatter", "sdy.all_to_all", "sdy.collective_permute"
_AXES_KEYS = {
    _GATHER: "gathering_axes",
    _SLICE: "slicing_axes",
    _REDUCE: "reduction_axes",
    _SCATTER: "reduce_scatter_axes",
    _ALL_TO_ALL: "params",
}
_MOVE = re.compile(r'"(?:[^"\\]|\\.)*"|(\d+)->(\d+)')


def simplify_collectives(graph: Graph) -> bool:
    """Whether anything changed."""
    for rounds in itertools.count():
        changed = False
        for op in graph.landmarks(*ops.SDY_COLLECTIVES):
            if op.state != ERASED:
                with Edits() as edits:
                    changed |= any(rewrite(op, edits) for rewrite in _REWRITES.get(op.name, ()))
        if not changed:
            return rounds > 0
    raise AssertionError


def _drop_if_idle(op: Op, edits: Edits) -> bool:
    (operand,), (result,) = op.operands, op.results
    is_idle = are_equivalent(operand.sharding, result.sharding) if op.name == _PERMUTE else not any(_axes_of(op))
    if is_idle:
        _replace(op, operand, edits)
    return is_idle


def _drop_if_unused(op: Op, edits: Edits) -> bool:
    if not op.results[0].uses:
        edits.erase(op)
    return op.state == ERASED


def _cancel_gather(op: Op, edits: Edits) -> bool:
    gather = _source(op, _GATHER)
    if gather is None or _axes_of(gather) != _axes_of(op):
        return False
    _replace(op, gather.operands[0], edits)
    return True


def _fuse_with_reduce(op: Op, edits: Edits) -> bool:
    """An all-reduce whose every user slices it, first of all along the reduced axes, is a reduce-scatter."""
    reduce = _source(op, _REDUCE)
    if reduce is None:
        return False
    (reduced,), sliced = _axes_of(reduce), _axes_of(op)
    users = [user for user, _ in reduce.results[0].uses]
    scattered = tuple(tuple(itertools.takewhile(reduced.__contains__, axes)) for axes in sliced)
    if sum(map(len, scattered)) != len(reduced) or any(u.name != _SLICE or _axes_of(u) != sliced for u in users):
        return False
    summed = _sharding_of(reduce)
    between = summed.replace(
        dims=[dim.with_axes(joined(dim.axes, axes)) for dim, axes in zip(summed.dims, scattered)],
        replicated=tuple(axis for axis in summed.replicated if axis not in reduced),
    )
    # As in Shardy, the slice that follows must not change the padding of a dimension that is already split.
    for size, early, late in zip(op.results[0].type.shape, between.layout, _sharding_of(op).layout):
        if early and -size % total_size(early) != -size % total_size(late):
            return False
    kept = {key: value for key, value in reduce.signature.attributes.items() if key == "reduction_op"}
    scatter = {_AXES_KEYS[_SCATTER]: _lists_attribute(scattered), **kept}
    value = _insert(edits, reduce, _SCATTER, reduce.operands[0], scatter, between)
    if any(rest := tuple(axes[len(first) :] for axes, first in zip(sliced, scattered))):
        value = _insert(edits, reduce, _SLICE, value, {_AXES_KEYS[_SLICE]: _lists_attribute(rest)}, _sharding_of(op))
    for user in users:
        _replace(user, value, edits)
    edits.erase(reduce)
    return True


def _fuse_all_to_alls(op: Op, edits: Edits) -> bool:
    """Two that touch different dimensions are one."""
    first = _source(op, _ALL_TO_ALL)
    if first is None or len(first.results[0].uses) > 1:
        return False
    moves = sorted([*_moves_of(first), *_moves_of(op)])
    if len({dim for move in moves for dim in move[:2]}) < 2 * len(moves):
        return False
    listed = ", ".join(f"{axis_list_text(axes)}: {source}->{target}" for source, target, axes in moves)
    attributes = {_AXES_KEYS[_ALL_TO_ALL]: ir.Attribute.parse(f"#sdy<all_to_all_param_list[{listed}]>")}
    _replace(op, _insert(edits, op, _ALL_TO_ALL, first.operands[0], attributes, _sharding_of(op)), edits)
    edits.erase(first)
    return True


_REWRITES: Mapping[str, tuple[Callable[[Op, Edits], bool], ...]] = {
    **dict.fromkeys((_GATHER, _REDUCE, _SCATTER, _PERMUTE), (_drop_if_idle,)),
    _SLICE: (_drop_if_idle, _cancel_gather, _fuse_with_reduce),
    _ALL_TO_ALL: (_drop_if_unused, _fuse_all_to_alls),
}


def _source(op: Op, name: str) -> Op | None:
    source = op.operands[0].op
    return source if source and source.name == name else None


def _sharding_of(op: Op) -> Sharding:
    sharding = op.results[0].sharding
    assert sharding is not None
    return sharding


def _axes_of(op: Op) -> Layout:
    return read_axis_lists(op.signature.attributes[_AXES_KEYS[op.name]], _sharding_of(op).mesh)


def _moves_of(op: Op) -> list[tuple[int, int, Axes]]:
    dims = [pair for pair in _MOVE.findall(str(op.signature.attributes[_AXES_KEYS[op.name]])) if pair[0]]
    return [(int(source), int(target), axes) for (source, target), axes in zip(dims, _axes_of(op))]


def _lists_attribute(layout: Layout) -> ir.Attribute:
    return ir.Attribute.parse(f"#sdy<list_of_axis_ref_lists[{', '.join(map(axis_list_text, layout))}]>")


def _insert(
    edits: Edits, anchor: Op, name: str, operand: Value, attributes: Mapping[str, ir.Attribute], sharding: Sharding
) -> Value:
    op = Op(Signature(name, (operand.type,), attributes), [operand], anchor.block, anchor.handle, NEW)
    op.results = (Value(operand.type, op, 0, sharding),)
    edits.insert_before(anchor, op)
    return op.results[0]


def _replace(op: Op, value: Value, edits: Edits) -> None:
    replace_uses(op.results[0], value)
    edits.erase(op)
