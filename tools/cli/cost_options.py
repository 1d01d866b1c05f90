"""The options of the commands that use the cost model."""

from collections.abc import Callable
from typing import Any

import click

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.cost.hardware import DEFAULT_HARDWARE, find_hardware, parse_bytes, presets


def parsed_by(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    """A callback that converts an option's text, and names the option if that fails."""

    def convert(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except ShardfoldError as error:
            raise click.BadParameter(error.args[0]) from None

    return convert


hardware_option = click.option(
    "--hardware",
    metavar="NAME|FILE.toml",
    default=DEFAULT_HARDWARE,
    callback=parsed_by(find_hardware),
    help=f"What the program runs on: {', '.join(presets())}, or a file of your own.",
)
topology_option = click.option(
    "--topology", metavar="4x4x8", help="The chips of one slice of TPUs. The default is the most compact shape."
)
slices_option = click.option(
    "--slices",
    metavar="N",
    type=int,
    help="How many slices of TPUs, or nodes of GPUs. The default is as few as can be.",
)
memory_option = click.option(
    "--memory", metavar="BYTES", callback=parsed_by(parse_bytes), help="The most that a device may hold, such as 80GB."
)
trips_option = click.option(
    "--trips",
    metavar="N",
    type=click.IntRange(1, 1 << 40),
    default=1,
    help="How often a loop runs whose bound is known only at run time.",
)
