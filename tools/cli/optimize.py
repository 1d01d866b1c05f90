"""`shardfold optimize`."""

from typing import Any

import click

from shardfold.passes.pipeline.search_options import AdvisedOptions
from shardfold.passes.pipeline.verbs.search import optimize_module
from shardfold.passes.planning.summary import summarize
from shardfold.tools.cli import options
from shardfold.tools.cli.declared_options import PRESETS, check_usage, click_options
from shardfold.tools.cli.progress import showing_progress


@click.command(epilog=PRESETS)
@options.rewrite_options
@click_options(AdvisedOptions)
def optimize(source: str, output: str, form: str, format: str, locations: bool, **given: Any) -> None:
    """Choose by cost the shardings that the annotations leave open."""
    check_usage(AdvisedOptions, given)
    with options.rewriting_file(source, output, format, locations=locations) as module, showing_progress() as progress:
        outcome = optimize_module(module.operation, AdvisedOptions(**given), options.print_warning, form, progress)
    click.echo(summarize(outcome, with_parameters=False), err=True)
