"""`shardfold check`."""

from typing import Any

import click

from shardfold.api import check as api
from shardfold.tools.cli import options
from shardfold.tools.exit_status import FAILURE

_TOLERANCE = click.FloatRange(min=0)


@click.command()
@options.input_argument
@click.option("--against", metavar="OTHER", show_default="IN without shardings", help="The module to compare with.")
@click.option("--inputs", metavar="FILE.npz", help="Arrays named arg0, arg1, ...; the other arguments are random.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For the random inputs.")
@click.option("--rtol", type=_TOLERANCE, show_default="by dtype", help="The relative tolerance.")
@click.option("--atol", type=_TOLERANCE, show_default="by result", help="The absolute tolerance.")
@click.option("--max-bytes", metavar="SIZE", default=api.MAX_BYTES, help="Refuse a module whose tensors take more.")
@click.option("--timeout", type=click.IntRange(min=1), default=api.TIMEOUT_SECONDS, help="In seconds.")
def check(source: str, against: str | None, inputs: str | None, **settings: Any) -> int:
    """Run the module on virtual CPU devices, and compare its results.

    The exit status is 0 only if they match.
    """
    module = options.read_input(source)
    result = api.check(module, options.read_input(against) if against else None, inputs=inputs or (), **settings)
    print(result)
    return 0 if result else FAILURE
