"""Runs modules in a process of their own, since XLA aborts on some, and a loop on random inputs may never end."""

import os
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.api.checking.inputs import Array
from shardfold.dialect.bindings import make_context
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.reading import parse_module
from shardfold.dialect.io.sources import Source
from shardfold.dialect.units import format_bytes
from shardfold.passes.compiling.isolation import call_isolated

# XLA's own limit on the wait for a collective would abort a slow run on a busy machine.
_FLAGS = {"xla_cpu_collective_call_terminate_timeout_seconds": 24 * 3600}


class Job(NamedTuple):
    bytecode: bytes
    device_count: int
    input_sets: Sequence[Sequence[Array]]


def run_isolated(jobs: Sequence[Job], timeout_seconds: float) -> list[list[list[Array]]]:
    """The results of each job, for each of its sets of inputs."""
    try:
        return call_isolated(_run_all, jobs, timeout_seconds=timeout_seconds)
    except subprocess.TimeoutExpired:
        raise ShardfoldError(
            f"the run did not end within {timeout_seconds:g} s; raise --timeout, or give inputs on which its loops end"
        ) from None


def _run_all(jobs: Sequence[Job]) -> list[list[list[Array]]]:
    return list(map(_run, jobs))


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
