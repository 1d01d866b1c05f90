"""`shardfold.propagate` against Shardy's pipeline with its verifier off: a parsed module, a fresh process."""

from functools import partial
from pathlib import Path

from benchmarks.harness import Setup, print_table, time_call, with_mean


def run(setup: Setup) -> None:
    compare(setup, ("propagate", "native"))


def compare(setup: Setup, calls: tuple[str, str]) -> None:
    """Prints the times of our call and of Shardy's on each large program."""
    if programs := setup.programs("large"):
        header = ["Module", "shardfold (s)", "Shardy (s)", "Speed-up"]
        print_table(header, with_mean(map(partial(_row, setup, calls), programs), (3,)))


def _row(setup: Setup, calls: tuple[str, str], program: Path) -> list[object]:
    ours, native = setup.best(*(partial(time_call, call, program) for call in calls))
    return [program.stem, ours.cpu_seconds, native.cpu_seconds, native.cpu_seconds / ours.cpu_seconds]
