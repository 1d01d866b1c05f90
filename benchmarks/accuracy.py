"""The cost model over what XLA's partitioner emits: 1.00 is agreement. XLA's memory is the CPU back end's."""

from collections.abc import Iterator
from statistics import geometric_mean, median

import shardfold
from benchmarks.harness import Setup, print_table
from benchmarks.xla_judge import measure

_QUANTITIES = ["Sent bytes", "FLOPs", "Memory"]


def run(setup: Setup) -> None:
    ratios: list[list[float]] = []
    print_table(["Module", *_QUANTITIES], _rows(setup, ratios))
    if ratios:
        print_table([f"Of {len(ratios)} modules", *_QUANTITIES], _summary(list(zip(*ratios))))


def _rows(setup: Setup, ratios: list[list[float]]) -> Iterator[list[object]]:
    for folder in ("cases", "small", "shallow", "tuned"):
        for program in setup.programs(folder):
            ours, xla = shardfold.report(program, hardware="ring"), measure(program)
            pairs = (
                (ours.sent_bytes, xla.sent_bytes),
                (ours.flops, xla.flops),
                (ours.peak_memory_bytes, xla.memory_bytes),
            )
            ratios.append([max(predicted, 1) / max(found, 1) for predicted, found in pairs])
            yield [f"{folder}/{program.stem}", *ratios[-1]]


def _summary(columns: list[tuple[float, ...]]) -> Iterator[list[object]]:
    errors = [[abs(ratio - 1) for ratio in column] for column in columns]
    yield ["Median error", *(f"{median(column):.1%}" for column in errors)]
    for bound in (0.05, 0.1, 0.35):
        yield [f"Within {bound:.0%}", *(sum(error <= bound for error in column) for column in errors)]
    for label, statistic in (("Lowest", min), ("Geometric mean", geometric_mean), ("Highest", max)):
        yield [label, *map(statistic, columns)]
