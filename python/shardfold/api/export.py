"""`shardfold.export`."""

from shardfold.api.loading import load
from shardfold.api.propagation import verified
from shardfold.dialect.bindings import ir
from shardfold.passes.propagate import export_module


def export(module: ir.Module, form: str = "xla") -> ir.Module:
    """A copy of the module, in the same context, with its shardings respelled.

    Args:
        module: In any form, propagated or not.
        form: `"xla"`, which XLA compiles and honours; `"gspmd"`, for older XLA; or `"sdy"`.

    Raises:
        ShardfoldError: The module is invalid, or the form cannot express it.
    """
    context = verified(module).context
    copy = load(module, context=context)
    export_module(copy.operation, form)
    return copy
