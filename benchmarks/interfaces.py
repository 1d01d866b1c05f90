"""CPU seconds for each verb and interface, on a transformer's training step with FSDP and Megatron annotations.

Commands count the whole process. Python and the pass manager count one call on a parsed module, in a fresh process.
`optimize` gives no advice. A first call through `jit` traces, rewrites, compiles and runs, so the model is narrow.
"""

import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np

import shardfold
from benchmarks import models
from benchmarks.harness import Measurement, Setup, print_table, script, time_call, time_command

_MESH = {"data": 4, "model": 2}
_SIZES = {"width": 64, "batch": 8, "length": 16, "vocabulary": 256}
_RING = ["--hardware", "ring"]
# For each verb: what follows IN in the command, and its pass.
_VERBS = {
    "propagate": ([], "shardfold-propagate"),
    "optimize": ([*_RING, "--no-advice"], "shardfold-optimize{hardware=ring}"),
    "plan": ([*_RING, "--ignore-annotations"], "shardfold-plan{hardware=ring ignore-annotations}"),
    "partition": ([], "shardfold-partition"),
    "report": (_RING, None),
    "explain": (["@main:result0"], None),
    "check": ([], None),
}


def run(setup: Setup) -> None:
    for layers in (2, 128):
        program = setup.scratch / "transformer.mlir"
        lowered = models.transformer(layers=layers, **_SIZES).lower(_MESH, models.STANDARD_PLANS["FSDP + Megatron"])
        program.write_text(text := lowered.as_text(), encoding="utf-8")
        title = f"{layers} layers, {text.count(' = stablehlo.'):,} ops"
        verbs = [verb for verb in _VERBS if verb != "check" or layers == 2]  # its time is XLA's compilation
        header = [title, "`shardfold`", "`shardfold-opt`", "Python", "PassManager"]
        print_table(header, chain((_row(setup, verb, program) for verb in verbs), _saved_plan_rows(setup, program)))
    print_table(
        ["Through", "First call, 2 layers", "16 layers", "Later calls (ms), 2 layers", "16 layers"], _jit_rows()
    )


def _row(setup: Setup, verb: str, program: Path) -> list[object]:
    options, pipeline = _VERBS[verb]
    ways: list[Callable[[], Measurement] | None] = [
        partial(time_command, script("shardfold"), verb, program, *options),
        partial(time_command, script("shardfold-opt"), program, "-p", pipeline) if pipeline else None,
        partial(time_call, verb, program),
        partial(time_call, pipeline, program) if pipeline else None,
    ]
    return [f"`{verb}`", *(setup.best(way)[0].cpu_seconds if way else "" for way in ways)]


def _saved_plan_rows(setup: Setup, program: Path) -> Iterator[list[object]]:
    plan, twin = program.with_suffix(".plan.json"), program.with_stem("twin")
    twin.write_bytes(program.read_bytes())
    time_command(script("shardfold"), "optimize", program, *_VERBS["optimize"][0], "--save-plan", plan)
    commands: dict[str, list[str | Path]] = {
        "follow": [program, "--plan", plan],
        "code": [plan],
        "plan-together": [program, twin, "-o", setup.scratch, "--shared", "1", *_VERBS["plan"][0]],
    }
    for verb, arguments in commands.items():
        (command,) = setup.best(partial(time_command, script("shardfold"), verb, *arguments))
        call = setup.best(partial(time_call, verb, program))[0].cpu_seconds if verb == "follow" else ""
        yield [f"`{verb}`", command.cpu_seconds, "", call, ""]


def _jit_rows() -> Iterator[list[object]]:
    jits: dict[str, Any] = {"`jax.jit`": jax.jit}
    jits |= {
        f'`rewrite="{verb}"`': partial(shardfold.jax.jit, rewrite=verb) for verb in ("propagate", "optimize", "plan")
    }
    for label, jit in jits.items():
        firsts, laters = zip(*(_time_jit(jit, layers) for layers in (2, 16)))
        yield [label, *firsts, *laters]


def _time_jit(jit: Any, layers: int) -> tuple[float, float]:
    model = models.transformer(layers=layers, **_SIZES)
    mesh = jax.make_mesh(tuple(_MESH.values()), tuple(_MESH), (jax.sharding.AxisType.Auto,) * 2)

    def placed(tree: Any) -> Any:
        by_rows = jax.NamedSharding(mesh, jax.P("data"))
        return jax.tree.map(lambda tensor: jax.device_put(np.ones(tensor.shape, tensor.dtype), by_rows), tree)

    arguments = [*[placed(model.parameters)] * 3, placed(model.batch)]
    step = jit(model.step())
    jax.clear_caches()
    start = time.process_time()
    jax.block_until_ready(step(*arguments))
    first = time.process_time() - start
    laters = timeit.repeat(
        lambda: jax.block_until_ready(step(*arguments)), timer=time.process_time, number=1, repeat=30
    )
    return first, 1e3 * min(laters)
