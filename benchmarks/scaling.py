"""`shardfold.propagate` on generated programs of two sizes. Growth is the cost per item, large over small."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Setup, print_table, time_call
from benchmarks.shapes import SHAPES, Shape

_GROWTH = 10


def run(setup: Setup) -> None:
    header = ["Program", "Items", "CPU µs per item", "At a tenth", "Time growth", "KiB per item", "At a tenth"]
    print_table([*header, "Memory growth"], _rows(setup))


def _rows(setup: Setup) -> Iterator[list[object]]:
    for name, (shape, size) in SHAPES.items():
        if setup.only in name:
            sizes = (size, size // _GROWTH)
            programs = [_written(setup, shape, each) for each in (*sizes, 1)]
            # What a program of one item takes, such as loading the engine, would flatter the large one.
            *runs, fixed = setup.best(*(partial(time_call, "propagate", program) for program in programs))
            times = [(run.cpu_seconds - fixed.cpu_seconds) / count * 1e6 for run, count in zip(runs, sizes)]
            memory = [(run.peak_bytes - fixed.peak_bytes) / count / 1024 for run, count in zip(runs, sizes)]
            yield [name, f"{size:,}", *times, times[0] / times[1], *memory, memory[0] / memory[1]]


def _written(setup: Setup, shape: Shape, size: int) -> Path:
    path = setup.scratch / f"generated_{size}.mlir"
    path.write_text(shape(size), encoding="utf-8")
    return path
