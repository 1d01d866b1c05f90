"""`plan` at the `ring` rates, with the annotations ignored and the mesh kept.

The first table has modelled step times of what XLA's partitioner emits, within the report's estimate of the annotated
original's memory. The second has the time of `shardfold.plan`, beside the time that Shardy takes to propagate.
"""

from functools import partial
from pathlib import Path

import shardfold
from benchmarks.harness import Setup, print_table, time_call, with_mean
from benchmarks.xla_judge import measure


def run(setup: Setup) -> None:
    if programs := setup.programs("shallow"):
        print_table(["Module", "Speed-up", "Memory ratio"], with_mean(map(_quality_row, programs), (1, 2)))
    if programs := setup.programs("large"):
        header = ["Module", "plan (s)", "Shardy (s)", "Ratio", "Peak (MiB)", "Variables", "Gap"]
        print_table(header, with_mean(map(partial(_speed_row, setup), programs), (3,)))


def _plan(program: Path, limit: int | None = None) -> shardfold.Result:
    return shardfold.plan(shardfold.load(program), "ring", limit, ignore_annotations=True)


def _quality_row(program: Path) -> list[object]:
    result = _plan(program, shardfold.report(program, hardware="ring").peak_memory_bytes)
    before, after = measure(program), measure(shardfold.export(result.module))
    return [program.stem, before.step_seconds / after.step_seconds, after.memory_bytes / before.memory_bytes]


def _speed_row(setup: Setup, program: Path) -> list[object]:
    ours, native = setup.best(*(partial(time_call, call, program) for call in ("plan", "native")))
    result = _plan(program)
    times = [ours.seconds, native.seconds, ours.seconds / native.seconds]
    return [program.stem, *times, ours.peak_bytes >> 20, result.variable_count, f"{result.gap:.2%}"]
