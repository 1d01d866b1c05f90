"""`--compile` for `report`."""

from dataclasses import replace

from shardfold.dialect.bindings import ir
from shardfold.passes.compiling.measure import Snapshot, measure
from shardfold.passes.report.records import Assessment


def with_compiled(costs: Assessment, module: ir.Operation, memory: float | None = None) -> Assessment:
    """Adds the compiler's figures for the module that has those costs. `memory` is a limit to compile for."""
    return replace(costs, compiled=measure(Snapshot.of(module), costs.hardware, memory, costs.assumed_trips))
