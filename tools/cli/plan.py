"""`shardfold plan`."""

from typing import Any

import click

from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.pipeline.verbs.plan import plan_module
from shardfold.passes.planning.summary import summarize
from shardfold.tools.cli import options
from shardfold.tools.cli.declared_options import PRESETS, check_usage, click_options
from shardfold.tools.cli.progress import showing_progress
from shardfold.tools.cli.saving import save_plan_option, saving


@click.command(epilog=PRESETS)
@options.rewrite_options
@click_options(PlanOptions)
@save_plan_option
def plan(
    source: str, output: str, form: str, format: str, locations: bool, save_plan: str | None, **given: Any
) -> None:
    """Choose by cost every sharding, those of inputs and outputs too."""
    check_usage(PlanOptions, given)
    chosen = PlanOptions(**given)
    with (
        options.rewriting_file(source, output, format, locations=locations) as module,
        saving(save_plan, output, module, chosen) as save,
        showing_progress() as progress,
    ):
        save(outcome := plan_module(module.operation, chosen, form, progress))
    click.echo(summarize(outcome, with_parameters=True), err=True)
