"""`shardfold.partition` against Shardy's passes from propagation to local shapes: a parsed module, a fresh process."""

from functools import partial
from pathlib import Path

from benchmarks.harness import Setup, print_table, time_call, with_mean


def run(setup: Setup) -> None:
    if programs := setup.programs("large"):
        header = ["Module", "shardfold (s)", "Shardy (s)", "Speed-up"]
        print_table(header, with_mean(map(partial(_row, setup), programs), (3,)))


def _row(setup: Setup, program: Path) -> list[object]:
    ours, native = setup.best(*(partial(time_call, call, program) for call in ("partition", "native-local")))
    return [program.stem, ours.cpu_seconds, native.cpu_seconds, native.cpu_seconds / ours.cpu_seconds]
