"""The cost model over XLA's CPU partitioner, its GPU compiler, and published times on TPUs: 1.00 is agreement."""

import csv
import dataclasses
import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import shardfold
from benchmarks import gpu_judge
from benchmarks.harness import Setup, print_table
from benchmarks.xla_judge import measure
from shardfold.passes.cost.hardware import find_hardware

_Row = tuple[str, list[float]]


def run(setup: Setup) -> None:
    _compare("Over the CPU partitioner", ["Sent bytes", "FLOPs", "Memory"], _on_cpu(setup))
    if find_spec("jax_cuda13_plugin"):
        _compare("Over the GPU compiler", ["Step time", "Compute", "Sent bytes", "Memory"], _on_gpu(setup))
    else:
        print('\nThe comparison with the GPU compiler needs pip install ".[gpu]".')
    _compare("Over published TPU runs", ["Step time", "With the run left out"], _on_tpu(setup))


def _compare(title: str, quantities: list[str], rows: Iterator[_Row]) -> None:
    ratios: list[list[float]] = []

    def noted() -> Iterator[list[object]]:
        for name, row in rows:
            ratios.append(row)
            yield [name, *row]

    print_table([title, *quantities], noted())
    if ratios:
        print_table([f"Of {len(ratios)} modules", *quantities], _summary(list(zip(*ratios))))


def _on_cpu(setup: Setup) -> Iterator[_Row]:
    for folder in ("cases", "small", "shallow", "tuned"):
        for program in setup.programs(folder):
            ours, xla = shardfold.report(program, hardware="ring"), measure(program)
            pairs = (
                (ours.sent_bytes, xla.sent_bytes),
                (ours.flops, xla.flops),
                (ours.peak_memory_bytes, xla.memory_bytes),
            )
            yield f"{folder}/{program.stem}", [max(predicted, 1) / max(found, 1) for predicted, found in pairs]


def _on_gpu(setup: Setup) -> Iterator[_Row]:
    figures = ("step_seconds", "compute_seconds", "sent_bytes", "peak_memory_bytes")
    for folder in ("maxtext", "shallow"):
        for program in setup.programs(folder):
            optimized = shardfold.export(shardfold.optimize(shardfold.load(program), "h100", advice=False).module)
            for when, source in (("", program), (", optimized", optimized)):
                ours, xla = shardfold.report(source, hardware="h100"), gpu_judge.measure(source)
                ratios = [(getattr(ours, key) or 1) / (getattr(xla, key) or 1) for key in figures]
                yield f"{folder}/{program.stem}{when}", ratios


class _Run(NamedTuple):
    """A published step. Near the preset's `flops_share`, its modelled time is linear in the share's inverse."""

    name: str
    chip: str
    ratio: float  # of the modelled time to the published one
    slope: float  # by which that grows if products take twice as long

    def ratio_at(self, slowdown: float) -> float:
        return self.ratio + self.slope * (slowdown - 1)


def _on_tpu(setup: Setup) -> Iterator[_Row]:
    programs = {program.stem: program for program in setup.programs("published")}
    lines = (setup.corpus / "published" / "runs.csv").read_text().splitlines() if programs else []
    runs = [_priced(programs[row["name"]], row) for row in csv.DictReader(lines) if row["name"] in programs]
    for each in runs:
        others = [other for other in runs if other.chip == each.chip and other is not each]
        yield each.name, [each.ratio, each.ratio_at(_fitted_slowdown(others)) if others else math.nan]


def _priced(program: Path, row: dict[str, str]) -> _Run:
    hardware, seconds = find_hardware(row["hardware"], row["topology"], int(row["slices"])), float(row["step_seconds"])
    slower = dataclasses.replace(hardware, flops_share=hardware.flops_share / 1.1)
    ours, slowed = (shardfold.report(program, hardware=each) for each in (hardware, slower))
    slope = (slowed.step_seconds - ours.step_seconds) / 0.1 / seconds
    return _Run(row["name"], hardware.name, ours.step_seconds / seconds, slope)


def _fitted_slowdown(runs: Sequence[_Run]) -> float:
    """By least squares on the logarithm of the time, as the presets were fitted."""
    slowdowns = [thousandths / 1000 for thousandths in range(700, 1400)]
    return min(slowdowns, key=lambda slowdown: sum(math.log(each.ratio_at(slowdown)) ** 2 for each in runs))


def _summary(columns: list[tuple[float, ...]]) -> Iterator[list[object]]:
    errors = [[abs(ratio - 1) for ratio in column] for column in columns]
    yield ["Median error", *(f"{median(column):.1%}" for column in errors)]
    for bound in (0.05, 0.1, 0.2, 0.35):
        yield [f"Within {bound:.0%}", *(sum(error <= bound for error in column) for column in errors)]
    for label, statistic in (("Lowest", min), ("Geometric mean", geometric_mean), ("Highest", max)):
        yield [label, *map(statistic, columns)]
