"""The passes that choose shardings by cost. They import the solver only when run, as it is slow to load."""

from dataclasses import dataclass

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Warn
from shardfold.passes.pipeline.declaration import Pass
from shardfold.passes.pipeline.search_options import OptimizeOptions, PlanOptions


@dataclass(frozen=True)
class Optimize(OptimizeOptions, Pass):
    """Chooses by cost the shardings that the annotations leave open, and where to reshard."""

    name = "shardfold-optimize"

    def run(self, module: ir.Operation, warn: Warn) -> None:
        from shardfold.passes.pipeline.verbs.search import optimize_module

        for notice in optimize_module(module, self, warn).notices:
            warn(notice, module.location)


@dataclass(frozen=True)
class Plan(PlanOptions, Pass):
    """Chooses by cost every sharding, those of inputs and outputs too."""

    name = "shardfold-plan"

    def run(self, module: ir.Operation, warn: Warn) -> None:
        from shardfold.passes.pipeline.verbs.plan import plan_module

        for notice in plan_module(module, self).notices:
            warn(notice, module.location)
