"""`shardfold.export`."""

from shardfold.dialect.bindings import ir
from shardfold.passes.forms.conversion import export_module
from shardfold.passes.graph.ir_editing import cloned, verified


def export(module: ir.Module, form: str = "xla") -> ir.Module:
    """A copy of the module, in the same context, with its shardings respelled.

    Args:
        module: In any form, propagated or not.
        form: `"xla"`, which XLA compiles and honours; `"gspmd"`, for older XLA; or `"sdy"`.

    Raises:
        ShardfoldError: The module is invalid, or the form cannot express it.
    """
    copy = cloned(verified(module))
    export_module(copy.operation, form)
    return copy
