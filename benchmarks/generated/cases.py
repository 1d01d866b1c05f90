"""A small program with its inputs and its unsharded results, and how a module is held against them."""

import functools
import hashlib
import os
import pickle
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import shardfold
from benchmarks.generated.programs import DEVICE_COUNT, generate, make_inputs
from shardfold.api.checking.comparison import absolute_tolerance, compare, relative_tolerance
from shardfold.api.checking.inputs import nudged
from shardfold.api.checking.programs import Endpoint
from shardfold.api.xla import compile_module
from shardfold.passes.forms.unshard import unshard

# Partitioning is under test, and code generation is most of the time.
_FLAGS = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
_RTOL = relative_tolerance([np.dtype(np.float32)])
_NOISE = 1e-4  # values are about 1, and what cancels to less than this may be all rounding


class Trial(NamedTuple):
    name: str
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    tolerances: list[float]  # absolute


class Case(NamedTuple):
    text: str
    step_names: list[str]
    trials: list[Trial]


def load_case(seed: int, cache: Path) -> Case:
    path = cache / _generator_version() / f"{seed}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")  # sweeps may share a cache, and may be interrupted
        partial.write_bytes(pickle.dumps(_make_case(seed)))
        partial.replace(path)
    case: Case = pickle.loads(path.read_bytes())
    return case


def first_mismatch(text: str, trials: list[Trial]) -> str | None:
    executable = compile_module(shardfold.load(text), DEVICE_COUNT, _FLAGS)
    for trial in trials:
        results = zip(executable.run(trial.inputs), trial.expected, trial.tolerances, strict=True)
        for position, (actual, expected, atol) in enumerate(results):
            endpoint = Endpoint(None, expected.shape, expected.dtype, None)
            comparison = compare(position, endpoint, actual, expected, _RTOL, atol + _NOISE)
            if comparison.mismatch_count:
                return f"on {trial.name} inputs, {comparison}"
    return None


def _make_case(seed: int) -> Case:
    program = generate(seed, "small")
    module = shardfold.load(program.text)
    reference = compile_module(module, 1 if unshard(module.operation) else DEVICE_COUNT, _FLAGS)

    def trial(name: str, *, is_in_range: bool) -> Trial:
        inputs = make_inputs(program.arguments, seed, is_in_range=is_in_range)
        expected, disturbed = reference.run(inputs), reference.run(nudged(inputs))
        return Trial(name, inputs, expected, [absolute_tolerance(*pair, _RTOL) for pair in zip(expected, disturbed)])

    trials = [trial("random", is_in_range=True)]
    if any(argument.bound for argument in program.arguments):
        trials.append(trial("out-of-range", is_in_range=False))
    return Case(program.text, program.step_names, trials)


@functools.cache
def _generator_version() -> str:
    folder = Path(__file__).parent
    sources = [folder / "draft.py", folder / "programs.py", *sorted(folder.glob("steps/*.py"))]
    return f"jax-{jax.__version__}-{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()[:8]}"
