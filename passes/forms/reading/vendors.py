"""Vendors' dialects are opaque to us, but XLA refuses even to read them."""

from typing import Any

from shardfold.dialect.attributes import attributes_of
from shardfold.dialect.bindings import ir, listed
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.graph.ir_editing import entries_of, nested_ops


def drop_vendor_attributes(module: ir.Operation) -> None:
    """Readies a copy for XLA. A vendor's op cannot be dropped, and is an error."""
    with module.context:
        for op in nested_ops(module):
            if not module.context.is_registered_operation(op.name):
                raise ShardfoldError(f"XLA cannot run '{op.name}', an op of a vendor's dialect", op.location)
            for key, attribute in attributes_of(op).items():
                if (kept := _without_opaque(attribute)) is None:
                    del op.attributes[key]
                elif kept is not attribute:
                    op.attributes[key] = kept


def _without_opaque(attribute: Any) -> Any:
    """The very object that was given, if it has nothing to lose."""
    if not isinstance(attribute, ir.ArrayAttr | ir.DictAttr):
        return None if isinstance(attribute, ir.OpaqueAttr) else attribute
    old = entries_of(attribute) if isinstance(attribute, ir.DictAttr) else dict(enumerate(listed(attribute)))
    new: dict[Any, Any] = {key: kept for key, each in old.items() if (kept := _without_opaque(each)) is not None}
    if all(new.get(key) is each for key, each in old.items()):
        return attribute
    return ir.DictAttr.get(new) if isinstance(attribute, ir.DictAttr) else ir.ArrayAttr.get(list(new.values()))
