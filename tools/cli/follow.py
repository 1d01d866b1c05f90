"""`shardfold follow`."""

import click

from shardfold.api.plans import load_plan
from shardfold.passes.pipeline.verbs.follow import follow_module
from shardfold.tools.cli import options


@click.command()
@options.input_argument
@click.option("--plan", "path", metavar="FILE", required=True, help="A plan file, from --save-plan.")
@options.all_of(options.output_option, options.emit_option, options.format_option, options.locations_option)
def follow(source: str, path: str, output: str, form: str, format: str, locations: bool) -> None:
    """Give a module the shardings of a saved plan, with no search."""
    plan = load_plan(path)
    with options.rewriting_file(source, output, format, locations=locations) as module:
        follow_module(module.operation, plan.record, options.print_warning, form)
    click.echo(repr(plan), err=True)
