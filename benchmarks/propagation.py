"""`shardfold.propagate` against Shardy's pipeline with its verifier off: a parsed module, a fresh process."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Setup, print_table, time_propagation


def run(setup: Setup) -> None:
    if programs := setup.programs("large"):
        print_table(["Module", "shardfold (s)", "Shardy (s)", "Speed-up", "In CPU time"], _rows(setup, programs))


def _rows(setup: Setup, programs: list[Path]) -> Iterator[list[object]]:
    speed_ups, cpu_speed_ups = [], []
    for program in programs:
        ours, native = setup.best(*(partial(time_propagation, engine, program) for engine in ("shardfold", "native")))
        speed_ups.append(native.seconds / ours.seconds)
        cpu_speed_ups.append(native.cpu_seconds / ours.cpu_seconds)
        yield [program.stem, ours.seconds, native.seconds, speed_ups[-1], cpu_speed_ups[-1]]
    yield ["**Geometric mean**", "", "", geometric_mean(speed_ups), geometric_mean(cpu_speed_ups)]
