"""Tells which annotations a module has, and has them respelled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir, load_sharding_dialects
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.gspmd import HLO_SHARDING
from shardfold.passes.forms.local import is_local, wrap_local
from shardfold.passes.forms.reading.frontend_attributes import has_frontend_meshes, import_frontend_attributes
from shardfold.passes.forms.reading.shapes import require_static_arguments
from shardfold.passes.forms.reading.tuples import flatten_call_results
from shardfold.passes.graph.ir_editing import BOUNDARY_KEYS, functions_of, nested_ops, restored_on_failure
from shardfold.passes.graph.lifetime import rewriting
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.reader import top_level_ops


def normalize(module: ir.Operation) -> None:
    """Respells GSPMD annotations and `xla.sdy.*` frontend attributes as `sdy` ones, in place, for an analysis."""
    require_static_arguments(module)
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


@contextmanager
def rewriting_normalized(module: ir.Operation) -> Iterator[Graph]:
    """`normalized` and `rewriting`. Most modules need no respelling, which the graph shows sooner than their ops."""
    has_mesh = any(op.name == ops.MESH for op in top_level_ops(module))
    if has_mesh and not has_frontend_meshes(module) and not _has_gspmd_boundary(module):
        with rewriting(module) as graph:
            if HLO_SHARDING not in graph.attribute_names:
                yield graph
                return
    with normalized(module), rewriting(module) as graph:
        yield graph


def _importer_for(module: ir.Operation) -> Callable[[ir.Operation], None] | None:
    if is_local(module):
        return wrap_local
    if has_frontend_meshes(module):
        return import_frontend_attributes
    if not (_has_gspmd_boundary(module) or _has_gspmd_ops(module)):
        return None
    from shardfold.passes.forms.reading.gspmd import import_gspmd  # with numpy and XLA, which are slow to import

    return import_gspmd


def _has_gspmd_boundary(module: ir.Operation) -> bool:
    boundaries = (function.attributes.get(key) for function in functions_of(module) for key in BOUNDARY_KEYS)
    return any(HLO_SHARDING in entries[index] for entries in boundaries if entries for index in range(len(entries)))


def _has_gspmd_ops(module: ir.Operation) -> bool:
    return any(HLO_SHARDING in op.attributes for function in functions_of(module) for op in nested_ops(function))
