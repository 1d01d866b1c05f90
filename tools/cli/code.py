"""`shardfold code`."""

from typing import IO

import click

from shardfold.api.plans import load_plan
from shardfold.dialect.io.destinations import open_output
from shardfold.passes.planning.code.writing import FRAMEWORKS, describe_share
from shardfold.tools.cli import options


@click.command()
@click.argument("path", metavar="PLAN")
@click.option("--for", "framework", type=click.Choice(FRAMEWORKS), default="jax", help="Whose code to write.")
@click.option(
    "--names",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    metavar="FILE",
    help="The arguments' names, one on each line, if the module had none.",
)
@options.output_option
def code(path: str, framework: str, names: IO[str] | None, output: str) -> None:
    """Write a saved plan's mesh and argument shardings as Python that needs no shardfold."""
    plan = load_plan(path)
    text = plan.code(framework, names=names.read().splitlines() if names else None)
    with open_output(output) as file:
        file.write(text.encode())
    click.echo("\n".join(describe_share(plan.record)), err=True)
