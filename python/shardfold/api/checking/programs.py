"""What must be known of a module before it is run, and whether it can be."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from shardfold.api.checking.indices import index_bounds
from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Place, ShardfoldError
from shardfold.dialect.factors import Shape
from shardfold.dialect.units import format_bytes
from shardfold.passes.forms.writing.xla import is_in_xla_form
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.naming import ValueNames, source_of
from shardfold.passes.graph.nodes import Function, Graph, ManualComputation, Op, Value
from shardfold.passes.graph.program import main_function

MAX_DEVICES = 256  # each is a thread, and a collective waits for all of them

_DTYPES = {
    "i1": np.bool_,
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "i4": ml_dtypes.int4,
    "ui4": ml_dtypes.uint4,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_NEED_A_HOST = {f"stablehlo.{name}" for name in ("infeed", "outfeed", "send", "recv")}


class Endpoint(NamedTuple):
    """An argument or result of `main`."""

    name: str | None  # the front end's
    shape: Shape
    dtype: np.dtype[Any]
    source: Place | None

    @property
    def type(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class ProgramFacts(NamedTuple):
    arguments: list[Endpoint]
    results: list[Endpoint]
    device_count: int
    inner_dtypes: set[np.dtype[Any]]  # of all that it computes on the way
    index_bounds: dict[int, int]  # for each argument that serves as an index
    is_in_xla_form: bool


def describe(module: ir.Module, max_bytes: float) -> ProgramFacts:
    """Takes the `sdy` form. Refuses, from the types alone, what cannot run or is too large."""
    with reading(module.operation) as graph:
        main = next((function for function in graph.functions if function.name == "main" and function.has_body), None)
        if main is None:
            other = main_function(graph)  # which lists them, if there are several
            hint = f"; give --entry {other.name}, or entry= to shardfold.load" if other else ""
            raise ShardfoldError(f"the module has no function @main to run{hint}")
        computed = [result for op in graph.walk() for result in op.results]
        _check_size(main, computed, max_bytes)
        for op in graph.walk():
            _check_runnable(op)
        names = ValueNames(graph)
        entries = main.handle.attributes.get("res_attrs", [{}] * len(main.results))
        result_names = [entry["jax.result_info"].value if "jax.result_info" in entry else None for entry in entries]
        return ProgramFacts(
            [_endpoint(value, names.argument_name(value)) for value in main.body.arguments],
            list(map(_endpoint, main.body.returned, result_names)),
            _device_count(graph),
            {np.dtype(_DTYPES[element]) for element in {value.type.element for value in computed} & _DTYPES.keys()},
            index_bounds(graph, main),
            is_in_xla_form(graph),
        )


def _endpoint(value: Value, name: str | None) -> Endpoint:
    if not value.type.is_static or value.type.element not in _DTYPES:
        message = f"@main takes or returns {value.type.handle}; only arrays of numbers with fixed shapes can be checked"
        raise ShardfoldError(message, value.location)
    return Endpoint(name or None, value.type.shape, np.dtype(_DTYPES[value.type.element]), source_of(value))


def _check_size(main: Function, computed: list[Value], max_bytes: float) -> None:
    boundary = sum(value.type.byte_size for value in (*main.body.arguments, *main.results))
    needed = boundary + max((value.type.byte_size for value in computed), default=0)
    if needed > max_bytes:
        raise ShardfoldError(
            f"the module is too large to run here: its inputs, results and largest tensor take {format_bytes(needed)},"
            f" and the limit is {format_bytes(max_bytes)}; check the same model at smaller sizes, or raise --max-bytes"
        )


def _check_runnable(op: Op) -> None:
    label = op.signature.label
    if op.name in _NEED_A_HOST or (op.name == ops.CUSTOM_CALL and "_python_" in label):
        raise ShardfoldError(f"{label} needs the program that made the module, so it cannot run here", source_of(op))
    if op.name in ops.STABLEHLO_COLLECTIVES:
        # A callee may be called from a manual computation; `main` cannot.
        is_manual = any(isinstance(outer, ManualComputation) for outer in op.ancestors())
        if not is_manual and op.block.function.name == "main":
            raise ShardfoldError(f"{label} shows that the module is already partitioned", source_of(op))


def _device_count(graph: Graph) -> int:
    meshes = [*graph.meshes.values(), *(sharding.mesh for sharding in graph.source_shardings)]
    counts = [max(mesh.device_count, max(mesh.device_ids, default=0) + 1) for mesh in meshes]
    if "mhlo.num_partitions" in graph.module.attributes:
        counts.append(ir.IntegerAttr(graph.module.attributes["mhlo.num_partitions"]).value)
    count = max([1, *counts])
    if count > MAX_DEVICES:
        raise ShardfoldError(
            f"the module is too large to run here: it has {count:,} devices; the limit is {MAX_DEVICES}"
        )
    return count
