"""Measured CPU time of one run on 8 virtual CPU devices, before and after `optimize` for the `cpu` preset."""

import time
import timeit

import jax
import numpy as np

import shardfold
from benchmarks.harness import Setup, print_table, with_mean
from benchmarks.workloads import WORKLOADS
from shardfold.api.xla import compile_module
from shardfold.dialect.bindings import ir


def run(setup: Setup) -> None:
    if names := [name for name in WORKLOADS if setup.only in name]:
        header = ["Workload", "Before (ms)", "After (ms)", "Speed-up", "Modelled"]
        print_table(header, with_mean((_row(setup, name) for name in names), (3, 4)))


def _row(setup: Setup, name: str) -> list[object]:
    lowered, random = WORKLOADS[name](), np.random.default_rng(0)
    inputs = [
        (random.random(each.shape) * (0.1 if each.dtype.kind == "f" else 4096)).astype(each.dtype)
        for each in jax.tree.leaves(lowered.args_info)
    ]

    def milliseconds(module: ir.Module) -> float:
        executable = compile_module(module, 8)
        arguments = executable.placed(inputs)
        times = timeit.repeat(
            lambda: jax.block_until_ready(executable.start(arguments)),
            timer=time.process_time,
            number=1,
            repeat=3 * setup.repeats,
        )
        return 1e3 * min(times)

    before = milliseconds(module := shardfold.load(lowered))
    result = shardfold.optimize(module, "cpu", advice=False)
    after = milliseconds(shardfold.export(module))
    return [name, before, after, before / after, result.speedup]
