"""Builds `sdy.manual_computation`s where foreign forms have only calls that enter and leave manual mode."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.attributes import manual_axes_attribute
from shardfold.dialect.bindings import ir, sdy
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd import LEAVE_MANUAL, LOCAL_TO_GLOBAL
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.ir_editing import nested_ops, replace_op, target_of

_EXITS = (LEAVE_MANUAL, LOCAL_TO_GLOBAL)
_PER_DEVICE = ops.STABLEHLO_COLLECTIVES | {"stablehlo.partition_id", "stablehlo.replica_id"}


class Border(NamedTuple):
    """What a call that enters or leaves manual mode says."""

    is_entry: bool
    shardings: list[ir.Attribute]  # of its global values
    manual_axes: tuple[str, ...]


def enclose_manual_regions(calls: Sequence[tuple[Any, Border]]) -> None:
    # An op's hash follows its operands and attributes, so no table of ops outlives an edit.
    borders = dict(calls)
    regions = [
        [(op, borders.get(op)) for op in members]
        for block in dict.fromkeys(op.block for op in borders)
        for members in _regions_in(block, borders)
    ]
    for region in regions:
        _enclose(region[0][0].block, {op for op, _ in region}, {op: border for op, border in region if border})


def _inputs_of(op: Any) -> Iterator[Any]:
    """Also those that its regions capture."""
    inner = nested_ops(op)
    own = {value for each in inner for region in each.regions for block in region for value in block.arguments}
    own.update(result for each in inner for result in each.results)
    return (operand for each in inner for operand in each.operands if operand not in own)


def _regions_in(block: Any, borders: Mapping[Any, Border]) -> list[set[Any]]:
    """The groups of ops that local values connect, borders included."""
    region_of: dict[Any, set[Any]] = {}  # by local value
    regions: list[set[Any]] = []
    for op in (view.operation for view in block):
        border = borders.get(op)
        joined = list({id(each): each for each in map(region_of.get, _inputs_of(op)) if each}.values())
        if joined and (op.name in ops.TERMINATORS or (border and border.is_entry)):
            raise ShardfoldError("manual mode must be left in the block that entered it, and cannot nest", op.location)
        if not joined and not border:
            continue
        region, *others = sorted(joined, key=len, reverse=True) or [set()]
        if not region:
            regions.append(region)
        for other in others:
            region.update(other)
            region_of.update((value, region) for member in other for value in member.results if value in region_of)
            other.clear()
        region.add(op)
        if not border or border.is_entry:
            region_of.update(dict.fromkeys(op.results, region))
    return [region for region in regions if region]


def _enclose(block: Any, members: set[Any], borders: Mapping[Any, Border]) -> None:
    listed = [view.operation for view in block]
    ordered = [op for op in listed if op in members]
    entries = [op for op in ordered if op in borders and borders[op].is_entry]
    exits = [op for op in ordered if op in borders and not borders[op].is_entry]
    inner = [op for op in ordered if op not in borders]
    manual_axes, *other_axes = {borders[op].manual_axes for op in (*entries, *exits)}
    if other_axes:
        raise ShardfoldError("the borders of one manual region disagree on its devices", ordered[0].location)

    copied, entering = _captures([*inner, *exits], {result for op in (*entries, *inner) for result in op.results})
    function = ordered[0]
    while function.name != ops.FUNCTION:
        function = function.parent
    originals = [op for op in nested_ops(function) if op in copied] if copied else []

    ins, outs = ([sharding for op in calls for sharding in borders[op].shardings] for calls in (entries, exits))
    mesh = sdy.TensorShardingAttr((ins or outs)[0]).mesh_or_ref
    unsplit = sdy.DimensionShardingAttr.get([], False, None)
    ins += [sdy.TensorShardingAttr.get(mesh, [unsplit] * ValueType(value.type).rank, [], []) for value in entering]
    attributes = {
        "in_shardings": sdy.TensorShardingPerValueAttr.get(ins),
        "out_shardings": sdy.TensorShardingPerValueAttr.get(outs),
        "manual_axes": manual_axes_attribute(manual_axes),
    }
    global_results = [result for op in exits for result in op.results]
    local_arguments = [result for op in entries for result in op.results]
    location = ordered[0].location
    computation = ir.Operation.create(
        ops.MANUAL_COMPUTATION,
        [result.type for result in global_results],
        [*(operand for op in entries for operand in op.operands), *entering],
        attributes,
        regions=1,
        loc=location,
        ip=ir.InsertionPoint(ordered[-1]),
    ).operation
    _move_users_behind(computation, listed[listed.index(ordered[0]) : listed.index(ordered[-1])], set(global_results))
    body = computation.regions[0].blocks.append(*[value.type for value in (*local_arguments, *entering)])
    for op in inner:
        body.append(op)
    returned = [operand for op in exits for operand in op.operands]
    ir.Operation.create("sdy.return", operands=returned, loc=location, ip=ir.InsertionPoint(body))
    arguments = list(body.arguments)
    for old, new in (*zip(local_arguments, arguments), *zip(global_results, computation.results)):
        old.replace_all_uses_with(new)
    for op in (*exits, *entries):
        replace_op(op, [])
    _copy_into(body, originals, dict(zip(entering, arguments[len(local_arguments) :])))


def _move_users_behind(computation: Any, preceding: list[Any], late: set[Any]) -> None:
    """One result may have been in use before the region's last op."""
    anchor = computation
    for op in preceding:
        if not late.isdisjoint(_inputs_of(op)):
            op.move_after(anchor)
            anchor = op
            late.update(op.results)


def _captures(users: list[Any], local: set[Any]) -> tuple[set[Any], list[Any]]:
    """For the values that a region uses although no entry leads to them: the ops to copy in, and the values to enter.

    Constants, device ids and what follows from them are local too. Anything else is the same on every device.
    """
    copied: set[Any] = set()
    entering: dict[Any, None] = {}
    pending = users[::-1]
    while pending:
        for value in _inputs_of(pending.pop()):
            if value in local or value in entering:
                continue
            source = _source_of(value)
            if source is not None and (source.name == ops.BROADCAST or _is_local(source)):
                copied.add(source)
                local.update(source.results)
                pending.append(source)
            else:
                entering[value] = None
    return copied, list(entering)


def _source_of(value: Any) -> Any:
    """The op that defines a value, unless that is an argument or comes out of manual mode."""
    op = value.owner.operation if isinstance(value, ir.OpResult) else None
    return None if op is None or op.name == ops.MANUAL_COMPUTATION or target_of(op) in _EXITS else op


def _is_local(op: Any) -> bool:
    """Whether it differs between devices, or follows from constants alone."""
    cone, is_constant = [op], True
    seen = set(cone)
    for each in cone:
        if each.name in _PER_DEVICE:
            return True
        for source in map(_source_of, _inputs_of(each)):
            if source is None:
                is_constant = False
            elif source not in seen:
                seen.add(source)
                cone.append(source)
    return is_constant


def _copy_into(body: Any, originals: list[Any], entered: Mapping[Any, Any]) -> None:
    copies = dict(entered)
    place = ir.InsertionPoint(body.operations[0])
    for source in originals:
        copies.update(zip(source.results, source.clone(place).results))
    for op in nested_ops(body.owner.operation)[1:]:
        for index, operand in enumerate(op.operands):
            if operand in copies:
                op.operands[index] = copies[operand]
    for source in reversed(originals):
        if not any(list(result.uses) for result in source.results):
            source.erase()
