"""Rewrites generated programs, runs them, and compares their results with the unsharded ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import shardfold
from benchmarks.generated.cases import Case, first_mismatch, load_case
from benchmarks.generated.worker import CallError, Worker
from shardfold.dialect.bindings import ir

# On real hardware, latency would make it best not to split such small tensors at all.
_HARDWARE = "ring"

# Each changes a module in place, or gives a new one.
REWRITES: dict[str, Callable[[ir.Module], object]] = {
    "propagate": lambda module: shardfold.propagate(module),
    "partition": lambda module: shardfold.partition(module, emit="xla"),
    "optimize": lambda module: shardfold.optimize(module, _HARDWARE, advice=False),
    "stage": lambda module: shardfold.optimize(module, Path(__file__).with_name("slow_gpu.toml"), advice=False),
    "plan": lambda module: shardfold.plan(module, _HARDWARE),
    "replan": lambda module: shardfold.plan(module, _HARDWARE, ignore_annotations=True),
}


class Verdict(NamedTuple):
    seed: int
    rewrite: str
    kind: str  # "ok", "excused", "no reference", "rewrite failed", "XLA failed" or "wrong"
    detail: str = ""

    @property
    def is_failure(self) -> bool:
        return self.kind not in ("ok", "excused")

    def __str__(self) -> str:
        return f"seed {self.seed} {self.rewrite}: {self.kind}: {self.detail}"


def sweep(
    seeds: Iterable[int], rewrites: Sequence[str], worker: Worker, cache: Path, dump: Path | None = None
) -> Iterator[Verdict]:
    for seed in seeds:
        try:
            case = worker.call(load_case, seed, cache)
        except CallError as error:
            yield Verdict(seed, "unsharded", "no reference", str(error))
            continue
        if dump:
            (dump / f"{seed}.mlir").write_text(case.text)
        for rewrite in rewrites:
            kind, detail = _judge(case, rewrite, worker, dump and dump / f"{seed}.{rewrite}.mlir")
            yield Verdict(seed, rewrite, kind, f"{detail} [{' '.join(case.step_names)}]")


def _judge(case: Case, rewrite: str, worker: Worker, dump: Path | None) -> tuple[str, str]:
    try:
        text = worker.call(_rewritten, case.text, rewrite)
    except CallError as error:
        return "rewrite failed", str(error)
    if dump:
        dump.write_text(text)
    kind, detail = _run(text, case, worker)
    if kind != "ok" and _run(case.text, case, worker)[0] == kind:
        # Wrong results are never excused, but it helps to know whose they are.
        return "excused" if kind == "XLA failed" else kind, f"the original too; {detail}"
    return kind, detail


def _run(text: str, case: Case, worker: Worker) -> tuple[str, str]:
    try:
        mismatch = worker.call(first_mismatch, text, case.trials)
    except CallError as error:
        return "XLA failed", str(error)
    return ("wrong", mismatch) if mismatch else ("ok", "")


def _rewritten(text: str, rewrite: str) -> str:
    module = shardfold.load(text)
    result = REWRITES[rewrite](module)
    return str(shardfold.export(result if isinstance(result, ir.Module) else module))
