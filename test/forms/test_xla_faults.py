"""Each program meets a fault of XLA as JAX writes it, and gives the unsharded results as we write it."""

import re
from collections import Counter
from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import shardfold
from benchmarks.generated.cases import first_mismatch
from benchmarks.generated.worker import CallError, Worker
from shardfold.api.xla import compile_module
from support.engines import needs_reference
from support.jax_programs import array, constrain, lower

MATRIX = np.arange(64, dtype=np.float32).reshape(16, 4) / 64
SIGNAL = np.random.default_rng(0).normal(size=(2, 2, 64)).astype(np.complex64)


def update(x, row):
    return lax.dynamic_update_slice(x, jnp.full((1, 4), 9.0), (row, row), allow_negative_indices=False)


def two_sums(x):
    return lax.reduce((x, x + 1), (1.0, 2.0), lambda a, b: (a[0] + b[0], b[1] * a[1]), [0])[1]


# The function, its inputs, and the layouts of the first input and of the result.
FAULTS = {
    "update past the end": (update, [MATRIX, np.int32(16)], "x,", "x,"),
    "update before the start": (update, [MATRIX, np.int8(-3)], "x,y", "x,y"),
    "negative pad": (lambda x: lax.pad(x, 0.5, [(-1, 2, 1), (0, -1, 0)]), [MATRIX], "x,", "x,"),
    "sum": (lambda x: lax.reduce(x, 1.5, lax.add, [0]), [MATRIX], "x,y", "y"),
    "product from an argument": (
        lambda x, y: lax.reduce(x + 0.5, y, lax.mul, [0, 1]),
        [MATRIX, np.float32(3)],
        "x,",
        "",
    ),
    "xor": (lambda x: lax.reduce(x, 5, lax.bitwise_xor, [0]), [np.arange(16, dtype=np.int32)], "x", ""),
    "maximum of lone elements": (lambda x: lax.reduce(x, 0.5, lax.max, [1]), [MATRIX], ",x", ""),
    "bitwise and": (
        lambda x: lax.reduce(x, np.uint8(6), lax.bitwise_and, [0]),
        [np.full(4, 255, np.uint8)],
        "x",
        "",
    ),
    "complex sum": (lambda x: lax.reduce(x, np.complex64(1j), lax.add, [2]), [SIGNAL[..., :16]], ",,x", ""),
    "variadic": (two_sums, [MATRIX], "x,", ""),
    "fft of whole rows": (jnp.fft.fft, [SIGNAL], "y,,", ",,xy"),
    "fft out of order": (jnp.fft.fft, [SIGNAL], ",,yx", ",,yx"),
}
FAILURES = {
    "negative pad": "Check failed: .*padding_low",
    "bitwise and": "Unsupported reduction",
    "xor": "Unsupported reduction",
    "fft of whole rows": "hlo verifier",
}


def module_of(function, inputs, layout, out):
    arguments = [array(each.shape, layout if each.ndim else "", each.dtype) for each in inputs]
    return shardfold.load(lower(lambda *given: constrain(function(*given), out), *arguments))


@pytest.mark.parametrize("form", ["xla", "gspmd"])
@pytest.mark.parametrize("name", FAULTS)
def test_results_are_the_unsharded_ones(name, form):
    function, inputs, *_ = FAULTS[name]
    module = module_of(*FAULTS[name])
    shardfold.propagate(module)
    (result,) = compile_module(shardfold.export(module, form), 8).run(inputs)
    np.testing.assert_allclose(result, jax.jit(function)(*inputs), rtol=1e-5, atol=1e-4)


@needs_reference
@pytest.mark.parametrize("name", [name for name in FAULTS if name not in FAILURES])
def test_xla_alone_gives_other_numbers(name):
    function, inputs, *_ = FAULTS[name]
    (result,) = compile_module(module_of(*FAULTS[name]), 8).run(inputs)
    assert not np.allclose(result, jax.jit(function)(*inputs), rtol=1e-2, atol=1e-2)


@needs_reference
@pytest.mark.parametrize(("name", "message"), FAILURES.items())
def test_xla_alone_fails(name, message):
    with closing(Worker(120)) as worker, pytest.raises(CallError, match=message):
        worker.call(first_mismatch, str(module_of(*FAULTS[name])), [])


@needs_reference
def test_check_shows_the_fault_in_a_module_that_xla_would_get_as_it_is():
    assert "past their bounds" in str(shardfold.check(module_of(*FAULTS["update past the end"])))


@pytest.mark.parametrize(
    "program",
    [
        (lambda x, row: lax.dynamic_update_slice(x, x[:1], (row, 0)), [MATRIX, np.int32(0)], ",y", ",y"),
        (lambda x: lax.pad(x, 0.5, [(-1, 2, 1), (-1, -1, 0)]), [MATRIX], ",y", ",y"),
        (lambda x: lax.reduce(x, 1.5, lax.add, [0]), [MATRIX], "", ""),
        (lambda x: x.sum(0) + x.prod(0) + x.astype(jnp.complex64).sum(0).real + x.argmax(0), [MATRIX], "x,", ""),
        (lambda x: x.max(1) + x.astype(int).min(1) + (x > 0).all(1) + (x > 0).any(1), [MATRIX], ",x", ""),
    ],
    ids=["update", "pad", "unsplit sum", "usual reductions", "usual extremes"],
)
def test_safe_ops_stay_as_they_are(program):
    module = module_of(*program)
    shardfold.propagate(module)
    assert op_counts(shardfold.export(module)) == op_counts(module)


@pytest.mark.parametrize("name", FAULTS)
def test_a_mended_op_is_not_mended_again(name):
    module, counts = module_of(*FAULTS[name]), []
    for _ in range(2):
        shardfold.propagate(module)
        module = shardfold.export(module)
        counts.append(op_counts(module))
    assert counts[0] == counts[1]


def op_counts(module):
    return Counter(re.findall(r"stablehlo\.(?!constant)\w+", str(module)))
