"""`shardfold plan`."""

from typing import Any

import click

from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.pipeline.verbs.plan import plan_module
from shardfold.passes.planning.summary import summarize
from shardfold.tools.cli import options
from shardfold.tools.cli.declared_options import PRESETS, check_usage, click_options
from shardfold.tools.cli.progress import showing_progress


@click.command(epilog=PRESETS)
@options.rewrite_options
@click_options(PlanOptions)
def plan(source: str, output: str, form: str, format: str, locations: bool, **given: Any) -> None:
    """Choose by cost every sharding, those of inputs and outputs too."""
    check_usage(PlanOptions, given)
    with options.rewriting_file(source, output, format, locations=locations) as module, showing_progress() as progress:
        outcome = plan_module(module.operation, PlanOptions(**given), form, progress)
    click.echo(summarize(outcome, with_parameters=True), err=True)
