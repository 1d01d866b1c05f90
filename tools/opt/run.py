"""One run of `shardfold-opt`, from its arguments to its exit status."""

import sys
from collections.abc import Sequence

from shardfold.dialect.io.destinations import open_output
from shardfold.dialect.io.sources import Source
from shardfold.tools.exit_status import FAILURE
from shardfold.tools.opt.command_line import parse_command_line
from shardfold.tools.opt.driver import Driver


class _Failed(Exception):
    """Abandons the output file, once the reasons have been printed."""


def run(arguments: Sequence[str]) -> int:
    command = parse_command_line(arguments)
    settings = command.settings
    if settings.help or settings.version:
        from shardfold.tools.opt.help import help_text, version_text  # reading package metadata is slow

        print(help_text() if settings.help else version_text())
        return 0
    driver = Driver(command)
    source = Source.from_path(command.input)
    try:
        with open_output(settings.o) as output:
            if not driver.process(source, output):
                raise _Failed
    except _Failed:
        return FAILURE
    finally:
        if settings.mlir_timing:
            print(driver.timer.report(), file=sys.stderr)
    return 0
