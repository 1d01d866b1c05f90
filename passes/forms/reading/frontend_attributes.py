"""Reads `sdy` annotations that have travelled through HLO, as text in `xla.sdy.*` frontend attributes."""

import re
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, SHARDING_RULE, read_manual_axes, sharding_attributes_in
from shardfold.dialect.bindings import ir, sdy
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd import GLOBAL_TO_LOCAL, HLO_SHARDING, LOCAL_TO_GLOBAL, RESULT_SHARDING_CALL, SHARDING_CALL
from shardfold.dialect.limits import check_nesting
from shardfold.passes.forms.reading.manual_regions import Border, enclose_manual_regions
from shardfold.passes.graph import ir_editing
from shardfold.passes.graph.ir_editing import entries_of, located_at, target_of

_HOLDER = "mhlo.frontend_attributes"
_PREFIX = "xla.sdy."
_MANUAL_BODY = re.compile(r"xla\.sdy\.(inlinable_)?manual_computation_body")
# The calls that stand for an `sdy` op: its name, its attribute, and the frontend attribute that holds that.
_STAND_INS = {
    SHARDING_CALL: (ops.CONSTRAINT, "sharding", "sharding"),
    "xla.sdy.PropagationBarrier": (ops.BARRIER, "allowed_direction", "allowed_direction"),
    "xla.sdy.ShardingGroup": (ops.GROUP, "group_id", "sharding_group_id"),
}
_KINDS = {
    "meshes": lambda attribute: isinstance(attribute, ir.DictAttr),
    "manual_axes": sdy.ManualAxesAttr.isinstance,
    "sharding_rule": sdy.OpShardingRuleAttr.isinstance,
}
_KNOWN = {*_KINDS, "in_shardings", "out_shardings", *(key for _, _, key in _STAND_INS.values())}


class _Carried(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise ShardfoldError(f"the frontend attribute {_PREFIX}{key} is missing")


def has_frontend_meshes(module: ir.Operation) -> bool:
    holder = module.attributes.get(_HOLDER)
    return isinstance(holder, ir.DictAttr) and f"{_PREFIX}meshes" in holder


def import_frontend_attributes(module: ir.Operation) -> None:
    functions = ir_editing.functions_of(module)
    with located_at(module):
        meshes = entries_of(_take(module.attributes)["meshes"])
    for name in ir_editing.meshes_of(module):
        meshes.pop(name, None)
    for name, mesh in reversed(meshes.items()):
        place = ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0])
        ir.Operation.create(ops.MESH, attributes={"sym_name": ir.StringAttr.get(name), "mesh": mesh}, ip=place)
    for function in functions:
        _import_function(function)
    _rename_manual_bodies(module)


def import_all_but_shardings(module: ir.Operation) -> None:
    """Beside shardings that name their axes, XLA still carries groups, barriers and rules in this way."""
    for function in ir_editing.functions_of(module):
        for op in [op for op in ir_editing.nested_ops(function)[1:] if _HOLDER in op.attributes]:
            if target_of(op) not in (SHARDING_CALL, RESULT_SHARDING_CALL):
                with located_at(op):
                    _import_op(op, _take(op.attributes), [])
    _rename_manual_bodies(module)


def _rename_manual_bodies(module: ir.Operation) -> None:
    """XLA would take a function of that name for one that is still between its two calls."""
    functions = ir_editing.functions_of(module)
    symbols = ir.SymbolTable(module)
    for function in functions:
        if _MANUAL_BODY.search(name := function.attributes["sym_name"].value):
            fresh = _MANUAL_BODY.sub("manual_body", name)
            while fresh in symbols:
                fresh += "_"
            for caller in functions:
                ir.SymbolTable.replace_all_symbol_uses(name, fresh, caller)
            ir.SymbolTable.set_symbol_name(function, fresh)


def _take_with_copy(attributes: Any) -> _Carried:
    if HLO_SHARDING in attributes:
        del attributes[HLO_SHARDING]
    return _take(attributes)


def _take(attributes: Any) -> _Carried:
    """Parses and removes what an op, argument or result carries."""
    carried = _Carried()
    if _HOLDER not in attributes or not isinstance(attributes[_HOLDER], ir.DictAttr):
        return carried
    entries = entries_of(attributes[_HOLDER])
    for key in [key for key in _KNOWN if _PREFIX + key in entries]:
        carried[key] = _parse(key, entries.pop(_PREFIX + key))
    if "callee" in attributes and _MANUAL_BODY.search(str(attributes["callee"])):
        entries.pop("inlineable", None)  # it only kept the body apart until now
    if entries:
        attributes[_HOLDER] = ir.DictAttr.get(entries)
    else:
        del attributes[_HOLDER]
    return carried


def _parse(key: str, attribute: ir.Attribute) -> ir.Attribute:
    if isinstance(attribute, ir.StringAttr):
        # Older versions of XLA escape the quotes once more.
        text = attribute.value_bytes.decode(errors="replace").replace("\\22", '"').replace('\\"', '"')
        check_nesting(text.encode())
        try:
            attribute = ir.Attribute.parse(text)
        except ir.MLIRError as error:
            reason = ShardfoldError.from_mlir(error).diagnostics[0].message
            raise ShardfoldError(f"cannot parse {_PREFIX}{key} = {text!r}: {reason}") from None
    if key in _KINDS and not _KINDS[key](attribute):
        raise ShardfoldError(f"{_PREFIX}{key} cannot be {attribute}")
    return attribute


def _import_function(function: Any) -> None:
    boundary = ir_editing.boundary_of(function)
    with located_at(function):
        for entry in (entry for entries in boundary.values() for entry in entries):
            if "sharding" in (carried := _take_with_copy(entry)):
                entry[SHARDING] = carried["sharding"]
    carried_by = {}
    for op in ir_editing.nested_ops(function)[1:]:
        with located_at(op):
            carried_by[op] = _take_with_copy(op.attributes)
    borders, others = [], []
    for op, carried in carried_by.items():
        if target_of(op) in (GLOBAL_TO_LOCAL, LOCAL_TO_GLOBAL):
            with located_at(op):
                borders.append((op, _border_of(op, carried or _carried_by_body(op, carried_by))))
        else:
            others.append((op, carried))
    for op, carried in others:
        with located_at(op):
            _import_op(op, carried, boundary["res_attrs"])
    enclose_manual_regions(borders)
    ir_editing.set_boundary(function, boundary)


def _carried_by_body(border: Any, carried_by: dict[Any, _Carried]) -> _Carried:
    """Older versions of XLA describe a manual computation on the call of its body."""
    neighbours = [use.owner for result in border.results for use in result.uses]
    sources = [operand.owner for operand in border.operands if isinstance(operand, ir.OpResult)]
    calls = neighbours if target_of(border) == GLOBAL_TO_LOCAL else sources
    return carried_by[calls[0].operation] if calls else _Carried()


def _border_of(op: Any, carried: _Carried) -> Border:
    is_entry = target_of(op) == GLOBAL_TO_LOCAL
    shardings = sharding_attributes_in(carried["in_shardings" if is_entry else "out_shardings"])
    return Border(is_entry, shardings, read_manual_axes(carried["manual_axes"]))


def _import_op(op: Any, carried: _Carried, function_results: list[dict[str, Any]]) -> None:
    target = target_of(op)
    if target not in _STAND_INS and target != RESULT_SHARDING_CALL:
        for key, name in (("sharding", SHARDING), ("sharding_rule", SHARDING_RULE)):
            if key in carried:
                op.attributes[name] = carried[key]
        return
    if target == "xla.sdy.ShardingGroup":  # its result, if any, is an empty tuple
        name, own_key, key = _STAND_INS[target]
        ir_editing.create_before(op, name, list(op.operands), [], {own_key: carried[key]})
        if any(list(result.uses) for result in op.results):
            raise ShardfoldError(f"the result of @{target} cannot be used")
        op.erase()
    elif (len(op.operands), len(op.results)) != (1, 1):
        raise ShardfoldError(f"@{target} takes one operand and gives one result")
    elif target == RESULT_SHARDING_CALL:
        for use in op.result.uses:
            if use.owner.operation.name == ops.RETURN:
                function_results[use.operand_number][SHARDING] = _lone(carried["sharding"])
        ir_editing.replace_op(op, list(op.operands))
    else:
        name, own_key, key = _STAND_INS[target]
        ir_editing.respell(op, name, {own_key: _lone(carried[key]) if name == ops.CONSTRAINT else carried[key]})


def _lone(attribute: ir.Attribute) -> ir.Attribute:
    shardings = sharding_attributes_in(attribute)
    if len(shardings) != 1:
        raise ShardfoldError(f"expected one sharding, but found {attribute}")
    return shardings[0]
