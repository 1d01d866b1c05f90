"""Edits made on the IR itself, for the foreign forms that the graph does not model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import read_mesh
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.passes.graph.reader import top_level_ops

BOUNDARY_KEYS = ("arg_attrs", "res_attrs")


def functions_of(module: ir.Operation) -> list[Any]:
    return [op for op in top_level_ops(module) if op.name == ops.FUNCTION]


def meshes_of(module: ir.Operation) -> dict[str, Mesh]:
    declared: list[Any] = [op.attributes for op in top_level_ops(module) if op.name == ops.MESH]
    return {each["sym_name"].value: read_mesh(each["mesh"], each["sym_name"].value) for each in declared}


def nested_ops(root: Any) -> list[Any]:
    """The op and all inside it, in text order."""
    found: list[Any] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def target_of(op: Any) -> str | None:
    return str(op.attributes["call_target_name"].value) if op.name == ops.CUSTOM_CALL else None


def entries_of(dictionary: Any) -> dict[str, Any]:
    return {named.name: named.attr for named in dictionary or ()}


def boundary_of(function: Any) -> dict[str, list[dict[str, Any]]]:
    """The attributes of each argument and of each result, to edit and hand to `set_boundary`."""
    function_type = function.attributes["function_type"].value
    return {
        key: list(map(entries_of, function.attributes.get(key, [None] * len(types))))
        for key, types in zip(BOUNDARY_KEYS, (function_type.inputs, function_type.results))
    }


def set_boundary(function: Any, boundary: Mapping[str, list[dict[str, Any]]]) -> None:
    for key, entries in boundary.items():
        if key in function.attributes or any(entries):
            function.attributes[key] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, entries)))


def create_before(
    anchor: Any, name: str, operands: Sequence[Any], types: Sequence[Any], attributes: Mapping[str, Any]
) -> Any:
    place = ir.InsertionPoint(anchor)
    return ir.Operation.create(name, types, operands, dict(attributes), loc=anchor.location, ip=place).operation


def replace_op(op: Any, values: Sequence[Any]) -> None:
    for result, value in zip(op.results, values):
        result.replace_all_uses_with(value)
    op.erase()


def respell(op: Any, name: str, attributes: Mapping[str, Any]) -> Any:
    """Replaces an op with another of the same operands and types."""
    new = create_before(op, name, list(op.operands), [result.type for result in op.results], attributes)
    replace_op(op, list(new.results))
    return new


@contextmanager
def located_at(op: Any) -> Iterator[None]:
    """Gives the op's place to errors that have none."""
    location = op.location
    try:
        yield
    except ShardfoldError as error:
        raise error if error.diagnostics[0].place else ShardfoldError(error.args[0], location) from None


def _take_contents(module: Any, donor: Any) -> None:
    for op in top_level_ops(module):
        op.erase()
    for op in top_level_ops(donor):
        module.regions[0].blocks[0].append(op)
    for key in list(module.attributes):
        del module.attributes[key]
    for key in donor.attributes:
        module.attributes[key] = donor.attributes[key]


def cloned(module: Any) -> ir.Module:
    """The bindings clone only operations, and cannot make a module of one."""
    copy, clone = ir.Module.create(module.location), module.clone(ip=False).operation
    _take_contents(copy.operation, clone)
    clone.erase()
    return copy


@contextmanager
def restored_on_failure(module: Any) -> Iterator[None]:
    """The module gets its contents back, though as new ops."""
    backup = module.clone(ip=False).operation
    try:
        yield
    except BaseException:
        _take_contents(module, backup)
        raise
    finally:
        backup.erase()


def verified(module: ir.Module) -> ir.Operation:
    """The operation of a module that a caller hands us to rewrite in place."""
    if not isinstance(module, ir.Module):
        raise ShardfoldError(f"expected a jaxlib ir.Module, not a {type(module).__name__}; shardfold.load makes one")
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise ShardfoldError.from_mlir(error) from None
    return module.operation
