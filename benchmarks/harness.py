"""What the sections share: the corpus, fresh processes, and Markdown tables."""

import compileall
import functools
import json
import lzma
import multiprocessing
import os
import platform
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import shardfold

CORPUS = Path(__file__).parent / "corpus"
_ROOT = Path(__file__).parent.parent
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    cpu_seconds: float  # the steadier figure when other processes share the machine


@dataclass(frozen=True)
class Setup:
    corpus: Path
    scratch: Path  # removed after the run
    repeats: int
    only: str

    def programs(self, folder: str) -> list[Path]:
        """The modules in a folder of the corpus, as plain text, so that nobody is timed unpacking them."""
        paths = sorted(path for path in (self.corpus / folder).glob("*.mlir*") if self.only in path.name)
        return [self._unpacked(path) if path.suffix == ".xz" else path for path in paths]

    def _unpacked(self, path: Path) -> Path:
        plain = self.scratch / path.parent.name / path.stem
        plain.parent.mkdir(exist_ok=True)
        plain.write_bytes(lzma.decompress(path.read_bytes()))
        return plain

    def best(self, *rivals: Callable[[], Measurement]) -> list[Measurement]:
        """The least figures of each. They take turns, so that a busy spell of the machine hits all alike."""
        rounds = [[rival() for rival in rivals] for _ in range(self.repeats)]
        return [Measurement(*map(min, zip(*runs))) for runs in zip(*rounds)]


def compile_shardfold() -> None:
    """Gives a checkout the bytecode that installing a wheel would, even under PYTHONDONTWRITEBYTECODE."""
    package = Path(shardfold.__path__[0])
    for folder in (package, *filter(Path.is_symlink, package.iterdir())):
        compileall.compile_dir(folder, quiet=2)


def script(name: str) -> str:
    """The path of a command that is installed beside this Python."""
    return str(Path(sysconfig.get_path("scripts")) / name)


def time_command(*command: str | Path) -> Measurement:
    """Wall time and peak resident memory of a whole process, whose output is discarded."""
    return _launcher().submit(_time_command, command).result()


@functools.cache
def _launcher() -> ProcessPoolExecutor:
    """A child's peak memory counts its parent's, so a small process starts them."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _time_command(command: Sequence[str | Path]) -> Measurement:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd=_ROOT) as process:
        assert process.stderr is not None
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{messages.decode(errors='replace')}")
    return Measurement(time.perf_counter() - start, usage.ru_maxrss * _MAXRSS_BYTES, usage.ru_utime + usage.ru_stime)


def time_call(call: str, program: Path) -> Measurement:
    """Wall time of one call on a parsed module in a fresh process, and that process's peak memory."""
    command = [sys.executable, "-m", "benchmarks.one_call", call, str(program)]
    output = _launcher().submit(subprocess.check_output, command, cwd=_ROOT).result()
    seconds, cpu_seconds, maxrss = json.loads(output)
    return Measurement(seconds, maxrss * _MAXRSS_BYTES, cpu_seconds)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is text, the others figures. Rows appear as they are measured."""
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}", flush=True)
    for row in rows:
        cells = [f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)


def with_mean(rows: Iterable[Sequence[Any]], columns: Sequence[int]) -> Iterator[Sequence[object]]:
    """The rows, and one with the geometric mean of each of those columns."""
    seen = []
    for row in rows:
        seen.append(row)
        yield row
    means = [geometric_mean(cells) if index in columns else "" for index, cells in enumerate(zip(*seen))]
    yield ["**Geometric mean**", *means[1:]]


def machine() -> str:
    engine = "compiled" if find_spec("shardfold.engine__mypyc") else "interpreted"
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, jaxlib {version('jaxlib')}, the engine {engine}"
    )
