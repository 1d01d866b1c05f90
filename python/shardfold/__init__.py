"""Propagates, explains, optimizes and plans tensor shardings in StableHLO."""

from importlib import import_module
from typing import TYPE_CHECKING

# Each name is imported on first use, so that `shardfold-opt` pays for none of them.
_MODULE_OF = {
    "Pass": "passes.pipeline.declaration",
    "Result": "api.planning",
    "ShardfoldError": "dialect.diagnostics",
    "ShardfoldWarning": "dialect.diagnostics",
    "add_passes": "api.pass_manager",
    "check": "api.check",
    "explain": "api.explain",
    "export": "api.export",
    "follow": "api.plans",
    "jax": "jax",
    "gshard": "gshard",
    "load": "api.loading",
    "load_plan": "api.plans",
    "optimize": "api.planning",
    "option": "passes.pipeline.declaration",
    "partition": "api.partition",
    "plan": "api.planning",
    "plan_together": "api.together",
    "propagate": "api.propagation",
    "report": "api.report",
}

if TYPE_CHECKING:
    from shardfold import gshard as gshard
    from shardfold import jax as jax
    from shardfold.api.check import check as check
    from shardfold.api.explain import explain as explain
    from shardfold.api.export import export as export
    from shardfold.api.loading import load as load
    from shardfold.api.partition import partition as partition
    from shardfold.api.pass_manager import add_passes as add_passes
    from shardfold.api.planning import Result as Result
    from shardfold.api.planning import optimize as optimize
    from shardfold.api.planning import plan as plan
    from shardfold.api.plans import follow as follow
    from shardfold.api.plans import load_plan as load_plan
    from shardfold.api.propagation import propagate as propagate
    from shardfold.api.report import report as report
    from shardfold.api.together import plan_together as plan_together
    from shardfold.dialect.diagnostics import ShardfoldError as ShardfoldError
    from shardfold.dialect.diagnostics import ShardfoldWarning as ShardfoldWarning
    from shardfold.passes.pipeline.declaration import Pass as Pass
    from shardfold.passes.pipeline.declaration import option as option
else:  # hidden from type checkers, which would take any misspelt name for valid
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'shardfold' has no attribute '{name}'")
        module = import_module(f"shardfold.{_MODULE_OF[name]}")
        return module if _MODULE_OF[name] == name else getattr(module, name)

    def __dir__():
        return sorted({*globals(), *_MODULE_OF})
