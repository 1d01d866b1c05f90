"""`optimize` and `plan` for H100s, by XLA's GPU compiler: modelled step times of the original over the result's.

"Ceiling" is the original's step over its compute: about what free collectives would give. `plan` ignores the
annotations, chooses the mesh, and may take 1.5 times the original's memory.
"""

import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import shardfold
from benchmarks import gpu_judge, xla_judge
from benchmarks.generated.programs import generate
from benchmarks.harness import Setup, print_table, with_mean

_SEEDS = range(300)


def run(setup: Setup) -> None:
    warnings.simplefilter("ignore", shardfold.ShardfoldWarning)
    judges = {"ring": lambda module: xla_judge.measure(shardfold.export(module)).step_seconds}
    if find_spec("jax_cuda13_plugin"):
        judges["h100"] = lambda module: gpu_judge.measure(module).step_seconds
        if programs := setup.programs("maxtext"):
            header = ["Tuned by its authors", "Step (ms)", "Ceiling", "`optimize`", "`plan`"]
            print_table(header, with_mean(map(_tuned_row, programs), (2, 3, 4)))
        if pairs := list(zip(setup.programs("shallow"), setup.programs("tuned"))):
            header = ["Lightly annotated", "`optimize`", "Scripted constraints", "`optimize` over those"]
            print_table(header, with_mean((_light_row(*pair) for pair in pairs), (1, 2, 3)))
    else:
        print('\nThe figures for GPUs need pip install ".[gpu]".')
    if setup.only in "generated":
        header = ["Generated programs", "Compiled", "Mean", "Lose over 3%", "Lose over 5%", "Lowest"]
        print_table(header, _generated_rows(judges))


def _optimized_seconds(program: Path) -> float:
    return gpu_judge.measure(shardfold.optimize(shardfold.load(program), "h100", advice=False).module).step_seconds


def _tuned_row(program: Path) -> list[object]:
    before = gpu_judge.measure(program)
    devices, limit = shardfold.report(program, hardware="h100").mesh.device_count, 1.5 * before.peak_memory_bytes
    planned = shardfold.plan(shardfold.load(program), "h100", limit, devices=devices, ignore_annotations=True).module
    rivals = before.compute_seconds, _optimized_seconds(program), gpu_judge.measure(planned).step_seconds
    return [program.stem, before.step_seconds * 1e3, *(before.step_seconds / each for each in rivals)]


def _light_row(program: Path, scripted: Path) -> list[object]:
    before, theirs = (gpu_judge.measure(each).step_seconds for each in (program, scripted))
    ours = _optimized_seconds(program)
    return [program.stem, before / ours, before / theirs, theirs / ours]


def _generated_rows(judges: dict[str, Callable[[object], float]]) -> Iterator[list[object]]:
    texts = [generate(seed, "realistic").text for seed in _SEEDS]
    rewrites = [("partition", "ring", lambda module: shardfold.partition(module, emit="xla"))]
    rewrites += [("optimize", name, lambda m, name=name: shardfold.optimize(m, name, advice=False)) for name in judges]
    for verb, hardware, rewrite in rewrites:
        ratios = []
        for text in texts:
            try:
                before = judges[hardware](shardfold.load(text))
            except shardfold.ShardfoldError:
                continue  # XLA cannot compile the original
            rewrite(module := shardfold.load(text))
            # A program that sends nothing and has no products takes no time by the `ring` judge.
            ratios.append(max(before, 1e-7) / max(judges[hardware](module), 1e-7))
        losses = [sum(1 / ratio > 1 + share for ratio in ratios) for share in (0.03, 0.05)]
        yield [f"`{verb}` for `{hardware}`", len(ratios), geometric_mean(ratios), *losses, min(ratios)]
