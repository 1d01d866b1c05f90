"""`shardfold.partition` against Shardy's passes from propagation to local shapes: a parsed module, a fresh process."""

from functools import partial
from pathlib import Path

from benchmarks.harness import Setup, print_table, time_call, with_mean

_CALLS = ("partition", "native-local", "native-local-verified")


def run(setup: Setup) -> None:
    if programs := setup.programs("large"):
        header = ["Module", "shardfold (s)", "Shardy (s)", "Speed-up", "With its verifier (s)", "Speed-up"]
        print_table(header, with_mean(map(partial(_row, setup), programs), (3, 5)))


def _row(setup: Setup, program: Path) -> list[object]:
    runs = setup.best(*(partial(time_call, call, program) for call in _CALLS))
    ours, native, verified = (run.cpu_seconds for run in runs)
    return [program.stem, ours, native, native / ours, verified, verified / ours]
