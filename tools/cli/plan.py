"""`shardfold plan`."""

import click

from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.pipeline.verbs.search import plan_module
from shardfold.passes.planning.setting import Setting
from shardfold.passes.planning.summary import summarize
from shardfold.tools.cli import cost_options, options
from shardfold.tools.cli.progress import showing_progress


@click.command()
@options.rewrite_options
@cost_options.search_options
@click.option("--mesh", metavar="data=8,model=4", help="The mesh to plan for. By default the module's own.")
@click.option("--devices", metavar="N", type=int, help="In place of --mesh: choose its shape too.")
@click.option("--ignore-annotations", is_flag=True, help="Plan as if the module had none.")
def plan(
    source: str,
    output: str,
    form: str,
    format: str,
    locations: bool,
    rules: str | None,
    hardware: Hardware,
    memory: float | None,
    trips: int,
    mesh: str | None,
    devices: int | None,
    ignore_annotations: bool,
) -> None:
    """Choose by cost every sharding, those of inputs and outputs too.

    The memory limit is by default the hardware's.
    """
    with options.rewriting_file(source, output, format, locations=locations) as module, showing_progress() as progress:
        setting = Setting.of(hardware, memory, trips, rules, progress)
        outcome = plan_module(
            module.operation, setting, mesh=mesh, devices=devices, ignore_annotations=ignore_annotations, form=form
        )
    click.echo(summarize(outcome, with_parameters=True), err=True)
