"""`shardfold.optimize` and `shardfold.plan`."""

import functools
from dataclasses import dataclass, field

from shardfold.api.plans import Keepable
from shardfold.api.signatures import taking
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import python_warning
from shardfold.passes.graph.ir_editing import verified
from shardfold.passes.pipeline.search_options import AdvisedOptions, OptimizeOptions, PlanOptions
from shardfold.passes.pipeline.verbs.plan import plan_module
from shardfold.passes.pipeline.verbs.record import Recorder
from shardfold.passes.pipeline.verbs.search import optimize_module
from shardfold.passes.planning.outcome import Outcome
from shardfold.passes.planning.saved.records import PlanRecord
from shardfold.passes.planning.summary import summarize


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Outcome, Keepable):
    """What a rewrite did. Printed, it is the summary that the command shows."""

    module: ir.Module  # the one that was given, now rewritten
    shows_parameters: bool = field(default=False, compare=False)
    _recorder: Recorder = field(compare=False)

    @functools.cached_property
    def record(self) -> PlanRecord:
        return self._recorder.record(self)

    def __repr__(self) -> str:
        return summarize(self, with_parameters=self.shows_parameters)


def optimize_with(module: ir.Module, options: OptimizeOptions) -> Result:
    """Chooses by cost the shardings that the annotations leave open, in place. The result is in the `sdy` form.

    Each of the result's notices is also a `ShardfoldWarning`.

    Raises:
        ShardfoldError: The module or an option is invalid, or nothing fits in the `memory` that was given. The module
            is then as it was.
    """
    recorder = Recorder(verified(module), options)
    outcome = optimize_module(module.operation, options, python_warning)
    return announced(Result(**vars(outcome), module=module, _recorder=recorder))


def plan_with(module: ir.Module, options: PlanOptions) -> Result:
    """Chooses by cost every sharding, those of inputs and outputs too, in place. The result is in the `sdy` form.

    `mesh` is a string, a mapping such as `{"data": 8, "model": 4}`, or a JAX mesh. Each of the result's notices is also
    a `ShardfoldWarning`.

    Raises:
        ShardfoldError: The module or an option is invalid, or nothing fits. The module is then as it was.
    """
    recorder = Recorder(verified(module), options)
    outcome = plan_module(module.operation, options)
    return announced(Result(**vars(outcome), module=module, shows_parameters=True, _recorder=recorder))


def announced(result: Result) -> Result:
    for notice in result.notices:
        python_warning(notice, None)
    return result


optimize = taking(AdvisedOptions, optimize_with, "optimize")
plan = taking(PlanOptions, plan_with, "plan")
