"""`optimize` against the original, as modelled step times of what XLA's partitioner emits, at the `ring` rates.

The limit on memory is the report's estimate for the original. "Advice" is the share of the saving that is left when
only the advised constraints are added.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import shardfold
from benchmarks.harness import Setup, print_table, with_mean
from benchmarks.workloads import WORKLOADS
from benchmarks.xla_judge import Verdict, measure


def run(setup: Setup) -> None:
    if programs := setup.programs("shallow"):
        header = ["Module", "Speed-up", "Memory ratio", "Constraints", "Advice", "Tuned for tpu-v5p", "for h100"]
        print_table(header, with_mean(map(_model_row, programs), (1, 2, 5, 6)))
    if cases := [path for path in setup.programs("cases") if not path.stem.endswith(".better")]:
        print_table(
            ["Case", "Speed-up", "Its twin's", "Constraints", "Advice"], with_mean(map(_case_row, cases), (1, 2))
        )
    if names := [name for name in WORKLOADS if setup.only in name]:
        print_table(["Workload", "Speed-up", "Predicted"], with_mean(map(_workload_row, names), (1, 2)))
    if programs := setup.programs("shallow") + setup.programs("cases"):
        print_table(["Step time over the original's", "Geometric mean", "Highest"], _propagation_rows(programs))


def _model_row(program: Path) -> list[object]:
    limit = shardfold.report(program, hardware="ring").peak_memory_bytes
    before, after = measure(program), _optimized(program, "ring", limit)
    others = [before.step_seconds / _optimized(program, name, limit).step_seconds for name in ("tpu-v5p", "h100")]
    ratios = [before.step_seconds / after.step_seconds, after.memory_bytes / before.memory_bytes]
    return [program.stem, *ratios, *_advice(program, limit, before, after), *others]


def _case_row(program: Path) -> list[object]:
    before, after = measure(program), _optimized(program, "ring", None)
    twin = measure(program.with_suffix(".better.mlir"))
    speed_ups = [before.step_seconds / each.step_seconds for each in (after, twin)]
    return [program.stem, *speed_ups, *_advice(program, None, before, after)]


def _workload_row(name: str) -> list[object]:
    before = measure(module := shardfold.load(WORKLOADS[name]()))
    result = shardfold.optimize(module, "ring", advice=False)
    return [name, before.step_seconds / measure(shardfold.export(module)).step_seconds, result.speedup]


def _optimized(program: Path, hardware: str, limit: int | None) -> Verdict:
    return measure(shardfold.export(shardfold.optimize(shardfold.load(program), hardware, limit, advice=False).module))


def _advice(program: Path, limit: int | None, before: Verdict, after: Verdict) -> list[object]:
    result = shardfold.optimize(shardfold.load(program), "ring", limit, only_advice=True)
    if not result.is_planned:
        return [0, ""]
    saving = before.step_seconds - measure(shardfold.export(result.module)).step_seconds
    return [len(result.advice.constraints), f"{saving / (before.step_seconds - after.step_seconds):.0%}"]


def _propagation_rows(programs: list[Path]) -> Iterator[list[object]]:
    ratios: dict[str, list[float]] = {"After `propagate`": [], "Through `gspmd` and back": []}
    for program in programs:
        shardfold.propagate(module := shardfold.load(program))
        shardfold.propagate(returned := shardfold.export(module, "gspmd"))
        before = measure(program).step_seconds
        for column, each in zip(ratios.values(), (module, returned)):
            column.append(measure(shardfold.export(each)).step_seconds / before)
    for label, column in ratios.items():
        yield [label, geometric_mean(column), max(column)]
