"""Puts our passes into a real MLIR pass manager."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from shardfold.dialect.bindings import ir, passmanager
from shardfold.dialect.diagnostics import ShardfoldError, emit_warning
from shardfold.dialect.ops import MODULE
from shardfold.passes.pipeline.declaration import Pass
from shardfold.passes.pipeline.steps import Stage


def add_steps(manager: passmanager.PassManager, steps: Iterable[Stage]) -> None:
    anchor = str(manager).partition("(")[0]
    if anchor not in (MODULE, "any"):
        raise ShardfoldError(f"the pass manager must run on '{MODULE}', not on '{anchor}'")
    for step in steps:
        if isinstance(step, Pass):
            manager.add(partial(_run, step), name=type(step).__name__, argument=step.name)
        else:
            manager.add(str(step))


def _run(step: Pass, module: ir.Operation, running: Any) -> None:
    try:
        if module.name != MODULE:
            raise ShardfoldError(f"'{step.name}' runs on '{MODULE}', not on '{module.name}'", module.location)
        with module.context, module.location:
            step.run(module, emit_warning)
        return
    except ShardfoldError as error:
        for diagnostic in error.diagnostics:
            place = diagnostic.place
            location = ir.Location.file(*place, context=module.context) if place else module.location
            location.emit_error("\n".join([diagnostic.message, *map(str, diagnostic.notes)]))
    except BaseException as error:  # even Ctrl-C: an exception that unwinds through MLIR ends the process
        module.location.emit_error(f"'{step.name}' was stopped by {error!r}")
    running.signal_pass_failure()
