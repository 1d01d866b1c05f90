"""`shardfold plan-together`."""

import functools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from shardfold.api.loading import load
from shardfold.api.together import together_with
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.destinations import open_output
from shardfold.dialect.io.writing import write_module
from shardfold.passes.forms.conversion import export_module
from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.planning.saved.json_form import plan_text
from shardfold.passes.planning.sharing.parameters import shared_parameters
from shardfold.tools.cli import options
from shardfold.tools.cli.declared_options import PRESETS, check_usage, click_options
from shardfold.tools.cli.progress import showing_progress


@click.command("plan-together", epilog=PRESETS)
@click.argument("sources", metavar="IN IN...", nargs=-1, required=True)
@click.option(
    "-o", "--output", metavar="FOLDER", required=True, help="Gets NAME.planned.mlir and NAME.plan.json for each."
)
@click.option("--weights", metavar="1,256", help="How often each program runs. The default is once each.")
@click.option(
    "--shared", type=click.IntRange(1), metavar="N", help="The first N arguments are the same in all programs."
)
@options.all_of(options.emit_option, options.format_option, options.locations_option, options.rules_option)
@click_options(PlanOptions, without="compile")
def plan_together(
    sources: tuple[str, ...],
    output: str,
    weights: str | None,
    shared: int | None,
    form: str,
    format: str,
    locations: bool,
    **given: Any,
) -> None:
    """Plan several programs, with one layout for the parameters that they share."""
    check_usage(PlanOptions, given)
    names, folder = [Path(source).name.partition(".")[0] for source in sources], Path(output)
    if len(set(names)) < len(names):
        raise click.UsageError("the files' names must differ before their first dot, as the outputs are named by them")
    try:
        runs = dict(zip(names, map(float, weights.split(",")), strict=True)) if weights else {}
    except ValueError:
        raise click.UsageError(
            f"--weights takes {len(names)} numbers, one for each program, with commas between"
        ) from None
    modules = {name: load(Path(source)) for name, source in zip(names, sources)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ShardfoldError(f"cannot make the folder '{folder}': {error.strerror}") from None
    # No file is replaced until all are written, as the plans are of use only together.
    with ExitStack() as stack, showing_progress() as progress:
        files = {
            name: [stack.enter_context(open_output(folder / f"{name}.{end}")) for end in ("planned.mlir", "plan.json")]
            for name in names
        }
        joint = together_with(
            modules, runs, functools.partial(shared_parameters, leading=shared), PlanOptions(**given), progress
        )
        for name, (module_file, plan_file) in files.items():
            plan_file.write(plan_text(joint[name].record).encode())
            export_module(joint[name].module.operation, form)
            write_module(joint[name].module, module_file, format, enable_debug_info=locations)
    click.echo(repr(joint), err=True)
