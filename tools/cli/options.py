"""The arguments and options that several commands share, and the input and output that they name."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from shardfold.api.loading import selected
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Diagnostic, ShardfoldError, place_of
from shardfold.dialect.io.destinations import open_output
from shardfold.dialect.io.reading import read_module
from shardfold.dialect.io.sources import STANDARD_STREAM
from shardfold.dialect.io.writing import FORMATS, write_module
from shardfold.passes.forms.conversion import FORMS
from shardfold.passes.forms.reading.shapes import parse_shapes


def all_of(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Several options as one, listed in that order."""
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def _keep_for_reading(context: click.Context, parameter: click.Parameter, value: Any) -> None:
    """`read_input` finds these options in the context, so that no verb has to pass them on."""
    try:
        context.meta[str(parameter.name)] = parse_shapes(value) if parameter.name == "shapes" else value
    except ShardfoldError as error:
        raise click.BadParameter(error.args[0]) from None


_reading_option = functools.partial(click.option, expose_value=False, callback=_keep_for_reading)
input_argument = all_of(
    click.argument("source", metavar="IN"),
    _reading_option("--entry", metavar="NAME", help="The function that is the program, if that is not main."),
    _reading_option(
        "--shape", "shapes", metavar="NAME=SIZE", multiple=True, help="Bind symbolic sizes: batch=8, or arg0=8x512."
    ),
)
output_option = click.option(
    "-o", "--output", metavar="OUT", default=STANDARD_STREAM, show_default="standard output", help="Where to write."
)
emit_option = click.option(
    "--emit",
    "form",
    type=click.Choice(FORMS),
    default="xla",
    help="xla: constraints, which XLA honours. sdy: op attributes, for other passes. gspmd: for older XLA.",
)
format_option = click.option("--format", type=click.Choice(FORMATS), default="text", help="How to encode the module.")
locations_option = click.option("--locations", is_flag=True, help="Print source locations in text output.")
rules_option = click.option(
    "--rules", metavar="FILE", help="Rules for custom calls and other ops: 'NAME: ij, jk -> ik'."
)
rewrite_options = all_of(input_argument, output_option, emit_option, format_option, locations_option, rules_option)


def read_input(path: str) -> ir.Module:
    """The program in a file, as --entry and --shape select it."""
    chosen = click.get_current_context().meta
    try:
        module = selected(read_module(path), chosen["entry"], chosen["shapes"])
    except ShardfoldError as error:
        raise error.in_file(path) from None
    if not len(module.body.operations):
        print_warning(f"'{path}' is empty, as a failed export leaves a file", None)
    return module


@contextmanager
def rewriting_file(source: str, output: str, format: str, *, locations: bool = False) -> Iterator[ir.Module]:
    """The module in `source`, which goes to `output` unless an exception ends the block."""
    if format != "text" and output == STANDARD_STREAM and sys.stdout.isatty():
        raise click.UsageError(f"--format {format} is binary; give -o OUT or redirect the output")
    module = read_input(source)
    # Opened first, so that a bad path fails before the work rather than after it.
    with open_output(output) as file:
        yield module
        write_module(module, file, format, enable_debug_info=locations)


def print_warning(message: str, location: ir.Location | None) -> None:
    """The commands' `Warn`."""
    print(Diagnostic("warning", message, place_of(location)), file=sys.stderr)
