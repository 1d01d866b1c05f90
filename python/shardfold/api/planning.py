"""`shardfold.optimize` and `shardfold.plan`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import python_warning
from shardfold.dialect.rules.user import UserRules
from shardfold.passes.cost.hardware import DEFAULT_HARDWARE, Hardware
from shardfold.passes.graph.ir_editing import verified
from shardfold.passes.pipeline.verbs.search import optimize_module, plan_module
from shardfold.passes.planning.outcome import Outcome
from shardfold.passes.planning.setting import Setting
from shardfold.passes.planning.summary import summarize


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Outcome):
    """What a rewrite did. Printed, it is the summary that the command shows."""

    module: ir.Module  # the one that was given, now rewritten
    shows_parameters: bool = field(default=False, compare=False)

    def __repr__(self) -> str:
        return summarize(self, with_parameters=self.shows_parameters)


def optimize(
    module: ir.Module,
    hardware: str | os.PathLike[str] | Hardware = DEFAULT_HARDWARE,
    memory: str | float | None = None,
    *,
    constraints_as_hints: bool = False,
    advice: bool = True,
    only_advice: bool = False,
    trips: int = 1,
    rules: UserRules = None,
) -> Result:
    """Chooses by cost the shardings that the annotations leave open, in place. The result is in the `sdy` form.

    Args:
        module: From any context.
        hardware: A preset such as `"h100"`, or a TOML file.
        memory: The most that a device may hold, such as `"80GB"`. By default the hardware's, or the module's own
            peak if that is higher.
        constraints_as_hints: Keep only the shardings of inputs and outputs, as suits a mesh with Explicit axes.
        advice: Also find the few constraints that bring most of the gain, which takes longer than the search.
        only_advice: Add just those constraints to the module, in place of the whole plan.
        trips: How often a loop runs whose bound is known only at run time.
        rules: As for `propagate`.

    Raises:
        ShardfoldError: The module or an option is invalid, or nothing fits. The module is then as it was.
    """
    setting = Setting.of(hardware, memory, trips, rules)
    options = {"hints": constraints_as_hints, "advise": advice, "only_advice": only_advice}
    outcome = optimize_module(verified(module), setting, python_warning, form="sdy", **options)
    return Result(**vars(outcome), module=module)


def plan(
    module: ir.Module,
    hardware: str | os.PathLike[str] | Hardware = DEFAULT_HARDWARE,
    memory: str | float | None = None,
    *,
    mesh: Mapping[str, int] | str | Any = None,
    devices: int | None = None,
    ignore_annotations: bool = False,
    trips: int = 1,
    rules: UserRules = None,
) -> Result:
    """Chooses by cost every sharding, those of inputs and outputs too, in place. The result is in the `sdy` form.

    Args:
        module: From any context. The annotations that it has hold.
        hardware: As for `optimize`.
        memory: The most that a device may hold. By default the hardware's.
        mesh: Such as `{"data": 8, "model": 4}`, or a JAX mesh. By default the module's own.
        devices: In place of `mesh`: choose its shape too.
        ignore_annotations: Plan as if the module had none.
        trips: As for `optimize`.
        rules: As for `propagate`.

    Raises:
        ShardfoldError: The module or an option is invalid, or nothing fits. The module is then as it was.
    """
    setting = Setting.of(hardware, memory, trips, rules)
    sizes = getattr(mesh, "shape", mesh)
    outcome = plan_module(verified(module), setting, mesh=sizes, devices=devices, ignore_annotations=ignore_annotations)
    return Result(**vars(outcome), module=module, shows_parameters=True)
