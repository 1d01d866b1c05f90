"""`shardfold-opt --sdy-propagation-pipeline` against Shardy's pipeline as sdy-opt runs it: whole processes."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Setup, print_table, script, time_command

_COLUMNS = ["shardfold (s)", "Shardy (s)", "Speed-up", "In CPU time", "shardfold (MiB)", "Shardy (MiB)", "Memory ratio"]


def run(setup: Setup) -> None:
    for folder in ("large", "small"):
        if programs := setup.programs(folder):
            print_table([f"Module ({folder})", *_COLUMNS], _rows(setup, programs))


def _rows(setup: Setup, programs: list[Path]) -> Iterator[list[object]]:
    ratios = []
    for program in programs:
        ours, native = setup.best(
            partial(time_command, script("shardfold-opt"), program, "--sdy-propagation-pipeline"),
            partial(time_command, sys.executable, "-m", "benchmarks.native", program),
        )
        speed_ups = [native.seconds / ours.seconds, native.cpu_seconds / ours.cpu_seconds]
        memory = [ours.peak_bytes >> 20, native.peak_bytes >> 20, ours.peak_bytes / native.peak_bytes]
        ratios.append([*speed_ups, memory[-1]])
        yield [program.stem, ours.seconds, native.seconds, *speed_ups, *memory]
    wall, cpu, peak = map(geometric_mean, zip(*ratios))
    yield ["**Geometric mean**", "", "", wall, cpu, "", "", peak]
