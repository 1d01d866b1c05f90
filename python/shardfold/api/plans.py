"""`shardfold.load_plan` and `shardfold.follow`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, printable_lines, python_warning
from shardfold.dialect.io.destinations import open_output
from shardfold.dialect.units import format_bytes, format_seconds
from shardfold.passes.graph.ir_editing import verified
from shardfold.passes.pipeline.verbs.follow import follow_module
from shardfold.passes.planning.code.writing import code_of
from shardfold.passes.planning.saved.json_form import plan_text, read_plan
from shardfold.passes.planning.saved.records import PlanRecord


class Keepable:
    """A plan that can be kept, whether it was just found or comes from a file."""

    @property
    def record(self) -> PlanRecord:
        """The plan as plain data."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan file. One that is there is replaced only once the new one is complete."""
        text = plan_text(self.record)
        with open_output(path) as file:
            file.write(text.encode())

    def code(self, framework: str = "jax", *, names: Iterable[str] | None = None) -> str:
        """A Python module with the mesh and the shardings of the arguments, which needs nothing of shardfold.

        Args:
            framework: `"jax"`, `"torch-xla"` or `"dtensor"`.
            names: One for each argument, in place of the program's own.
        """
        record = self.record
        if names is not None:
            if len(names := list(names)) != len(record.arguments):
                raise ShardfoldError(
                    f"give one name for each of the {len(record.arguments)} arguments; there are {len(names)}"
                )
            record = replace(record, arguments=tuple(a._replace(name=name) for a, name in zip(record.arguments, names)))
        return code_of(record, framework)


@dataclass(frozen=True, repr=False)
class LoadedPlan(Keepable):
    _record: PlanRecord

    @property
    def record(self) -> PlanRecord:
        return self._record

    def __repr__(self) -> str:
        record = self._record
        time, memory = format_seconds(record.promise.step_seconds), format_bytes(record.promise.peak_memory_bytes)
        where = f"{record.hardware['name']} on {record.mesh}"
        return printable_lines(f"A plan for {where}: a modelled step of {time}, and {memory} per device")


def load_plan(path: str | os.PathLike[str]) -> LoadedPlan:
    """Reads a plan file.

    Raises:
        ShardfoldError: It cannot be read, is damaged, or is of a later version.
    """
    return LoadedPlan(read_plan(path))


def follow(module: ir.Module, plan: Keepable) -> None:
    """Gives the module a plan's shardings in place of its own, with no search. The result is in the `sdy` form.

    Raises:
        ShardfoldError: The plan is for another program. The module is then as it was.
    """
    follow_module(verified(module), record_of(plan), python_warning)


def record_of(plan: object) -> PlanRecord:
    if not isinstance(plan, Keepable):
        raise ShardfoldError(f"expected a plan, and not a {type(plan).__name__}; load_plan reads one from a file")
    return plan.record
