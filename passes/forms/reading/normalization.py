"""Tells which annotations a module has, from its top level alone where that is possible."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir, load_sharding_dialects
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd import HLO_SHARDING
from shardfold.passes.forms.reading.frontend_attributes import has_frontend_meshes, import_frontend_attributes
from shardfold.passes.forms.reading.tuples import flatten_call_results
from shardfold.passes.graph.ir_editing import BOUNDARY_KEYS, functions_of, nested_ops, restored_on_failure
from shardfold.passes.graph.reader import top_level_ops


def normalize(module: ir.Operation) -> None:
    """Respells GSPMD annotations and `xla.sdy.*` frontend attributes as `sdy` ones, in place."""
    with normalized(module):
        pass


@contextmanager
def normalized(module: ir.Operation) -> Iterator[None]:
    """Normalizes the module, and undoes that if an exception ends the block."""
    importer = _importer_for(module)
    if importer is None:
        yield
        return
    load_sharding_dialects(module.context)
    with restored_on_failure(module):
        try:
            with module.context, module.location:
                for function in functions_of(module):
                    flatten_call_results(function)
                importer(module)
            module.verify()
        except ir.MLIRError as error:
            raise ShardfoldError.from_mlir(error) from None
        yield


def _importer_for(module: ir.Operation) -> Callable[[ir.Operation], None] | None:
    if has_frontend_meshes(module):
        return import_frontend_attributes
    if not _has_gspmd_shardings(module):
        return None
    from shardfold.passes.forms.reading.gspmd import import_gspmd  # with numpy and XLA, which are slow to import

    return import_gspmd


def _has_gspmd_shardings(module: ir.Operation) -> bool:
    functions = functions_of(module)
    boundaries = (function.attributes.get(key) for function in functions for key in BOUNDARY_KEYS)
    if any(HLO_SHARDING in entries[index] for entries in boundaries if entries for index in range(len(entries))):
        return True
    # Front ends use one system throughout, so a module with a mesh is spared the search of its ops.
    has_mesh = any(op.name == ops.MESH for op in top_level_ops(module))
    return not has_mesh and any(HLO_SHARDING in op.attributes for op in nested_ops(module))
