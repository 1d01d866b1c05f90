"""`--save-plan`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from shardfold.dialect.bindings import ir
from shardfold.dialect.io.destinations import open_output
from shardfold.passes.pipeline.search_options import OptimizeOptions, PlanOptions
from shardfold.passes.pipeline.verbs.record import Recorder
from shardfold.passes.planning.outcome import Outcome
from shardfold.passes.planning.saved.json_form import plan_text

save_plan_option = click.option("--save-plan", metavar="FILE", help="Write the plan there too, for follow and code.")


@contextmanager
def saving(
    path: str | None, output: str, module: ir.Module, options: OptimizeOptions | PlanOptions
) -> Iterator[Callable[[Outcome], object]]:
    """To be entered before the search, so that a bad path fails early. The function takes its outcome."""
    if path is None:
        yield lambda outcome: None
        return
    if Path(path).resolve() == Path(output).resolve():
        raise click.UsageError("--save-plan and --output name the same file")
    recorder = Recorder(module.operation, options)
    with open_output(path) as file:
        yield lambda outcome: file.write(plan_text(recorder.record(outcome)).encode())
