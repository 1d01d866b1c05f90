"""`shardfold` and its verbs."""

import sys
import warnings
from importlib import import_module

import click

from shardfold.dialect.diagnostics import ShardfoldWarning

# Each is the click command of that name in the module of that name, imported only when it is asked for.
_COMMANDS = [
    "propagate",
    "optimize",
    "plan",
    "plan-together",
    "follow",
    "code",
    "partition",
    "report",
    "explain",
    "check",
]


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"shardfold.tools.cli.{name}"), name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="shardfold")
def shardfold() -> None:
    """Propagates, explains, optimizes and plans tensor shardings in StableHLO."""


def run(arguments: list[str]) -> int | None:
    warnings.simplefilter("always", ShardfoldWarning)
    warnings.showwarning = lambda message, *details, **named: print(f"warning: {message}", file=sys.stderr)
    try:
        status: int | None = shardfold.main(arguments, prog_name="shardfold", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
    return status
