"""`shardfold.report`."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from shardfold.api.loading import copy_of
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.rules.user import UserRules
from shardfold.passes.cost.hardware import DEFAULT_HARDWARE, Hardware, find_hardware
from shardfold.passes.report.analysis import analyze
from shardfold.passes.report.compiled import with_compiled
from shardfold.passes.report.json_form import json_form
from shardfold.passes.report.notebook import notebook_html
from shardfold.passes.report.records import Assessment
from shardfold.passes.report.text import report_text
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook


@dataclass(frozen=True, repr=False)
class Report(Assessment):
    """What a module costs per device and step, and why. Print it, or read its fields."""

    baseline: Assessment | None = None  # the costs of the module that it is compared with

    def __repr__(self) -> str:
        return report_text(self, self.baseline)

    def _repr_html_(self) -> str:
        return notebook_html(self, self.baseline)

    def to_json(self) -> str:
        """The text that `shardfold report --json` writes."""
        return json.dumps(json_form(self, self.baseline), indent=2)


def report(
    module: ir.Module,
    *,
    hardware: str | os.PathLike[str] | Hardware = DEFAULT_HARDWARE,
    topology: str | Sequence[int] | None = None,
    slices: int | None = None,
    trips: int = 1,
    rules: UserRules = None,
    against: ir.Module | None = None,
    compile: bool = False,
) -> Report:
    """Predicts what XLA will make of a module. The module is left as it is.

    Args:
        module: A module, before or after propagation, or anything else that `load` takes.
        hardware: A preset's name, or the path of a TOML file.
        topology: The chips of one slice of a torus, such as `"4x4x8"`. By default the most compact shape.
        slices: How many slices, or nodes of GPUs, the network joins. By default as few as can be.
        trips: How often a loop runs whose bound is known only at run time.
        rules: As for `propagate`.
        against: Another module, to compare with.
        compile: Also compile for that hardware, with no device, and put the figures in the report's `compiled`.

    Raises:
        ShardfoldError: An argument is invalid, or the module cannot be propagated or compiled.
    """
    if not isinstance(trips, int) or trips < 1:
        raise ShardfoldError(f"trips is {trips!r}, but must be a whole number, at least 1")
    assumed = find_hardware(hardware, topology, slices)

    def costs_of(source: ir.Module) -> Assessment:
        copy = copy_of(source)
        costs = analyze(copy.operation, ExtendedRuleBook(rules), assumed, trips)
        return with_compiled(costs, copy.operation) if compile else costs

    return Report(**vars(costs_of(module)), baseline=None if against is None else costs_of(against))
