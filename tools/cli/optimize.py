"""`shardfold optimize`."""

from typing import Any

import click

from shardfold.passes.pipeline.search_options import AdvisedOptions
from shardfold.passes.pipeline.verbs.search import optimize_module
from shardfold.passes.planning.summary import summarize
from shardfold.tools.cli import options
from shardfold.tools.cli.declared_options import PRESETS, check_usage, click_options
from shardfold.tools.cli.progress import showing_progress
from shardfold.tools.cli.saving import save_plan_option, saving


@click.command(epilog=PRESETS)
@options.rewrite_options
@click_options(AdvisedOptions)
@save_plan_option
def optimize(
    source: str, output: str, form: str, format: str, locations: bool, save_plan: str | None, **given: Any
) -> None:
    """Choose by cost the shardings that the annotations leave open."""
    check_usage(AdvisedOptions, given)
    chosen = AdvisedOptions(**given)
    with (
        options.rewriting_file(source, output, format, locations=locations) as module,
        saving(save_plan, output, module, chosen) as save,
        showing_progress() as progress,
    ):
        save(outcome := optimize_module(module.operation, chosen, options.print_warning, form, progress))
    click.echo(summarize(outcome, with_parameters=False), err=True)
