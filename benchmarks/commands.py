"""`shardfold-opt --sdy-propagation-pipeline` against Shardy's pipeline as sdy-opt runs it: whole processes."""

import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import Setup, print_table, script, time_command, with_mean

_COLUMNS = ["shardfold (s)", "Shardy (s)", "Speed-up", "shardfold (MiB)", "Shardy (MiB)", "Memory ratio"]


def run(setup: Setup) -> None:
    for folder in ("large", "small"):
        if programs := setup.programs(folder):
            print_table([f"Module ({folder})", *_COLUMNS], with_mean(map(partial(_row, setup), programs), (3, 6)))


def _row(setup: Setup, program: Path) -> list[object]:
    ours, native = setup.best(
        partial(time_command, script("shardfold-opt"), program, "--sdy-propagation-pipeline"),
        partial(time_command, sys.executable, "-m", "benchmarks.native", program),
    )
    memory = [ours.peak_bytes >> 20, native.peak_bytes >> 20, ours.peak_bytes / native.peak_bytes]
    return [program.stem, ours.seconds, native.seconds, native.seconds / ours.seconds, *memory]
