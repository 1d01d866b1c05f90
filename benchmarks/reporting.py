"""`shardfold report`, with and without its page, against `shardfold propagate`: whole processes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Setup, print_table, script, time_command


def run(setup: Setup) -> None:
    if programs := setup.programs("large"):
        header = ["Module", "propagate (s)", "report (s)", "Ratio", "with --html (s)", "Page (KiB)"]
        print_table(header, _rows(setup, programs))


def _rows(setup: Setup, programs: list[Path]) -> Iterator[list[object]]:
    page = setup.scratch / "report.html"
    for program in programs:
        commands = (["propagate"], ["report"], ["report", "--html", page])
        runs = setup.best(*(partial(time_command, script("shardfold"), *command, program) for command in commands))
        propagate, report, with_page = (each.seconds for each in runs)
        yield [program.stem, propagate, report, report / propagate, with_page, page.stat().st_size >> 10]
