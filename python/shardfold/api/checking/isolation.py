"""Runs modules in a process of their own, since XLA aborts on some, and a loop on random inputs may never end."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.api.checking.inputs import Array
from shardfold.dialect.bindings import make_context
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.reading import parse_module
from shardfold.dialect.io.sources import Source
from shardfold.dialect.units import format_bytes

# XLA's own limit on the wait for a collective would abort a slow run on a busy machine.
_FLAGS = {"xla_cpu_collective_call_terminate_timeout_seconds": 24 * 3600}


class Job(NamedTuple):
    bytecode: bytes
    device_count: int
    input_sets: Sequence[Sequence[Array]]


def run_isolated(jobs: Sequence[Job], timeout_seconds: float) -> list[list[list[Array]]]:
    """The results of each job, for each of its sets of inputs."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        child = subprocess.run(
            command, input=pickle.dumps(jobs), capture_output=True, env=environment, timeout=timeout_seconds
        )
    except subprocess.TimeoutExpired:
        raise ShardfoldError(
            f"the run did not end within {timeout_seconds:g} s; raise --timeout, or give inputs on which its loops end"
        ) from None
    if child.returncode:
        raise ShardfoldError(f"XLA crashed on the module: {fatal_line(child.stderr, child.returncode)}")
    answer: list[list[list[Array]]] | str = pickle.loads(child.stdout)
    if isinstance(answer, str):
        raise ShardfoldError(answer)
    return answer


def fatal_line(stderr: bytes, status: int) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines() or [f"status {status}"]
    return next((line for line in lines if line.startswith(("F0", "F1", "LLVM ERROR"))), lines[-1])


def serve() -> None:
    # Whatever XLA prints must stay out of the answer.
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as channel:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            pickle.dump(list(map(_run, pickle.load(sys.stdin.buffer))), channel)
        except ShardfoldError as error:
            pickle.dump(error.args[0], channel)


def _run(job: Job) -> list[list[Array]]:
    from shardfold.api.xla import compile_module  # only the child imports jax

    module = parse_module(Source(job.bytecode, is_trusted=True), make_context())
    executable = compile_module(module, job.device_count, _FLAGS)
    needed = executable.memory_bytes * job.device_count
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > installed / 2:
        raise ShardfoldError(
            f"the module is too large to run here: its devices need {format_bytes(needed)} together,"
            f" over half of this machine's {format_bytes(installed)}"
        )
    return list(map(executable.run, job.input_sets))
