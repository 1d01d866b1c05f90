"""`shardfold.plan_together`."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from shardfold.api.loading import copy_of
from shardfold.api.planning import Result, announced
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.pipeline.verbs.plan_together import plan_modules
from shardfold.passes.pipeline.verbs.record import Recorder
from shardfold.passes.planning.setting import Progress, no_progress
from shardfold.passes.planning.sharing.parameters import Interface, Parameter, shared_parameters
from shardfold.passes.planning.sharing.summary import Comparison, summarize_together

Each = TypeVar("Each")


class JointPlan(Mapping[str, Each], Generic[Each]):
    """Each program's plan, by its name. Printed, it is the summary that the command shows."""

    def __init__(self, plans: Mapping[str, Each], comparison: Comparison, summary: str) -> None:
        self._plans, self.comparison, self._summary = plans, comparison, summary

    def __getitem__(self, name: str) -> Each:
        return self._plans[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def __len__(self) -> int:
        return len(self._plans)

    def __repr__(self) -> str:
        return self._summary


def plan_together(
    programs: Mapping[str, Any],
    weights: Mapping[str, float] | None = None,
    *,
    shared: int | None = None,
    **options: Any,
) -> JointPlan[Result]:
    """Plans several programs, with one layout for the parameters that they share. Each result has a rewritten copy.

    Args:
        programs: By name, anything that `load` takes.
        weights: How often each runs; 1 by default.
        shared: How many leading arguments are the same in all. By default, those with the same name and type; or
            without names, the leading ones with the same types.
        **options: Those of `plan`, but `compile`.

    Raises:
        ShardfoldError: As for `plan`; or the programs share nothing, or annotate a shared tensor differently.
    """
    if not isinstance(programs, Mapping):
        raise ShardfoldError("give the programs by name, as in {'prefill': first, 'decode': second}")
    modules = {name: copy_of(source) for name, source in programs.items()}
    joint = together_with(
        modules, weights or {}, functools.partial(shared_parameters, leading=shared), PlanOptions(**options)
    )
    for result in joint.values():
        announced(result)
    return joint


def together_with(
    modules: Mapping[str, ir.Module],
    weights: Mapping[str, float],
    find_shared: Callable[[Mapping[str, Interface]], list[Parameter]],
    options: PlanOptions,
    progress: Progress = no_progress,
) -> JointPlan[Result]:
    """The caller has to show the results' notices."""
    plans, comparison = plan_modules(modules, weights, find_shared, options, progress)
    results = {
        name: Result(
            **vars(outcome), module=module, shows_parameters=True, _recorder=Recorder(modules[name].operation, options)
        )
        for name, (module, outcome) in plans.items()
    }
    return JointPlan(results, comparison, summarize_together(results, comparison))
