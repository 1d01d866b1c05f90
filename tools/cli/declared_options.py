"""A command's options, made from their declaration."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.cost.hardware import presets
from shardfold.passes.pipeline.options import Option, options_of
from shardfold.passes.pipeline.search_options import PlanOptions, SearchOptions
from shardfold.passes.planning.meshes import check_device_count
from shardfold.tools.cli.options import all_of

PRESETS = f"The hardware presets are {', '.join(presets())}."


def click_options(declaration: type[SearchOptions], without: str = "") -> Callable[[Any], Any]:
    """All but `--rules`, which every rewrite has."""
    return all_of(
        *(_click_option(each) for each in options_of(declaration).values() if each.name not in ("rules", without))
    )


def check_usage(declaration: type[SearchOptions], given: dict[str, Any]) -> None:
    """A bad value is a bad command line, and fails before the module is read. A bad file of rules is bad input."""
    try:
        for each in replace(declaration(**given), rules=None).alternatives():
            each.setting()
            if isinstance(each, PlanOptions) and each.devices is not None:
                check_device_count(each.devices, "the number of devices")
    except ShardfoldError as error:
        raise click.UsageError(error.args[0]) from None


def _click_option(option: Option) -> Callable[[Any], Any]:
    flag = f"--{option.name}"
    if option.kind is bool:
        flags = f"{flag}/--no-{option.name}" if option.default else flag
        return click.option(flags, is_flag=True, default=option.default, help=option.help)
    return click.option(flag, type=option.kind, metavar=option.metavar, default=option.default, help=option.help)
