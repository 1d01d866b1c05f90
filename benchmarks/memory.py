"""The memory estimate over the compiler's, and whether plans for a `--memory` limit keep to it once compiled."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import shardfold
from benchmarks import gpu_judge, xla_judge
from benchmarks.generated.programs import generate
from benchmarks.harness import Setup, print_table
from shardfold.dialect.bindings import ir

Judge = Callable[[ir.Module, float | None], int]
"""The bytes that a compiler gives a module, if its scheduler is told of that limit."""

_JUDGES: dict[str, Judge] = {
    "h100": lambda module, limit: gpu_judge.measure(module, "h100", limit).peak_memory_bytes,
    "ring": lambda module, _: xla_judge.measure(module).memory_bytes,  # the CPU's takes none
}
_TIGHT, _AMPLE = 0.8, 1.1  # limits, as shares of what the original needs
_SEEDS = range(40)


def run(setup: Setup) -> None:
    ratios: list[float] = []
    with warnings.catch_warnings(action="ignore", category=shardfold.ShardfoldWarning):
        print_table(["Module, for `h100`", "Compiled (GB)", "Before", "After `optimize`"], _accuracy(setup, ratios))
        if ratios:
            summary = [len(ratios), f"{median(abs(ratio - 1) for ratio in ratios):.1%}", min(ratios), max(ratios)]
            print_table(["Estimates", "Median error", "Lowest", "Highest"], [summary])
        programs = [path for path in setup.programs("cases") if ".better" not in path.name] + list(_generated(setup))
        header = ["Hardware", "Limit", "Refused", "Accepted", "Over the limit", "By more than 5%"]
        print_table(header, (row for hardware in _JUDGES for row in _limits(programs, hardware)))


def _accuracy(setup: Setup, ratios: list[float]) -> Iterator[list[object]]:
    for folder in ("maxtext", "shallow"):
        for program in setup.programs(folder):
            module = shardfold.load(program)
            before = _JUDGES["h100"](module, None)
            outcome = shardfold.optimize(module, "h100", advice=False)
            after = _JUDGES["h100"](shardfold.export(module), None) if outcome.is_planned else before
            ratios += [outcome.before.peak_memory_bytes / before, outcome.after.peak_memory_bytes / after]
            yield [f"{folder}/{program.stem}", before / 1e9, *ratios[-2:]]


def _generated(setup: Setup) -> Iterator[Path]:
    for seed in _SEEDS:
        if setup.only in (path := setup.scratch / f"generated_{seed}.mlir").name:
            path.write_text(generate(seed, "realistic").text, encoding="utf-8")
            yield path


def _limits(programs: list[Path], hardware: str) -> Iterator[list[object]]:
    judge, needs = _JUDGES[hardware], {}
    for program in programs:
        try:
            needs[program] = judge(shardfold.load(program), None)
        except shardfold.ShardfoldError:  # a program that this compiler cannot take says nothing of memory
            continue
    for share in (_TIGHT, _AMPLE):
        used = []
        for program, need in needs.items():
            module, limit = shardfold.load(program), int(share * need)
            try:
                shardfold.optimize(module, hardware, memory=limit, advice=False)
            except shardfold.ShardfoldError:
                continue
            used.append(judge(shardfold.export(module), limit) / limit)
        overruns = (sum(each > bound for each in used) for bound in (1, 1.05))
        yield [f"`{hardware}`", share, len(needs) - len(used), len(used), *overruns]
