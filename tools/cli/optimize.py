"""`shardfold optimize`."""

import click

from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.pipeline.verbs.search import optimize_module
from shardfold.passes.planning.setting import Setting
from shardfold.passes.planning.summary import summarize
from shardfold.tools.cli import cost_options, options
from shardfold.tools.cli.progress import showing_progress


@click.command()
@options.rewrite_options
@cost_options.search_options
@click.option("--constraints-as-hints", "hints", is_flag=True, help="Keep only the shardings of inputs and outputs.")
@click.option("--advice/--no-advice", default=True, help="Find the few constraints that bring most of the gain.")
@click.option("--only-advice", is_flag=True, help="Write the module with just those constraints added.")
def optimize(
    source: str,
    output: str,
    form: str,
    format: str,
    locations: bool,
    rules: str | None,
    hardware: Hardware,
    memory: float | None,
    trips: int,
    hints: bool,
    advice: bool,
    only_advice: bool,
) -> None:
    """Choose by cost the shardings that the annotations leave open.

    The memory limit is by default the hardware's, or the module's own peak if that is higher.
    """
    with options.rewriting_file(source, output, format, locations=locations) as module, showing_progress() as progress:
        setting = Setting.of(hardware, memory, trips, rules, progress)
        choices = {"hints": hints, "advise": advice, "only_advice": only_advice}
        outcome = optimize_module(module.operation, setting, options.print_warning, form=form, **choices)
    click.echo(summarize(outcome, with_parameters=False), err=True)
