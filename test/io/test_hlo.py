"""XLA's dumps give the program that was compiled."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import shardfold
from support.jax_programs import MESH, array, constrain, lower


def step(x, weights):
    y, sums = jax.lax.scan(lambda carry, w: (jnp.tanh(carry @ w), carry.sum()), x, weights)
    y = constrain(y, "x,y")
    specs = {"in_specs": P("x", "y"), "out_specs": (P("x"), P("x", "y"))}
    summed, doubled = jax.shard_map(lambda a, b: (jax.lax.psum(a, "y"), 2 * b), mesh=MESH, **specs)(y, x)
    return summed, doubled, sums, *jax.lax.top_k(y, 2), y.argmax(1)


@pytest.fixture(scope="module")
def lowered():
    return lower(step, array((8, 16), "x,"), array((3, 16, 16), ",,y"), donate_argnums=0)


@pytest.fixture(scope="module")
def dumps(lowered, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    options = {"xla_dump_to": str(folder), "xla_dump_hlo_as_text": True, "xla_dump_hlo_as_proto": True}
    lowered.compile(options, device_assignment=tuple(jax.devices()))
    return lambda ending: next(folder.glob(f"*{ending}"))


def figures(source):
    report = shardfold.report(source)
    return report.sent_bytes, report.flops, report.peak_memory_bytes


@pytest.mark.parametrize("ending", ["before_optimizations.txt", "before_optimizations.hlo.pb"])
def test_a_dump_costs_what_its_module_does(lowered, dumps, ending):
    assert figures(dumps(ending)) == figures(lowered)


def test_a_dump_gives_the_same_results_once_optimized(lowered, dumps):
    module = shardfold.load(dumps("before_optimizations.txt").read_text().replace("\n", "\r\n"))
    assert re.search(r"%arg0: .*(jax.buffer_donor|tf.aliasing_output).*%arg1", str(module))
    shardfold.optimize(module, advice=False)
    assert shardfold.check(module, shardfold.load(lowered))


def test_a_compiled_dump_names_the_one_to_give(dumps):
    with pytest.raises(shardfold.ShardfoldError, match="give the dump named before_optimizations"):
        shardfold.load(dumps("after_optimizations.txt"))


def test_a_constant_that_the_dump_left_out_is_not_made_up():
    module = shardfold.load("HloModule m\nENTRY e {\n  ROOT c = f32[64]{0} constant({...})\n}")
    assert "stablehlo.constant dense_resource<__elided__> : tensor<64xf32>" in str(module)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"HloModule m\nENTRY e {\n  ROOT c = f32[] frobnicate()\n}", r"bad\.hlo:3:\d+: error: in HLO"),
        (b"HloModule m\nENTRY e { ROOT p = f32[4] parameter(0), sharding={devices=[3]<=[2]} }", r"bad\.hlo.* HLO"),
        (b"\n\x01m\x12" + np.arange(9).tobytes(), r"bad\.hlo: error: cannot read the HLO"),
    ],
)
def test_bad_hlo_is_an_error_with_its_place(tmp_path, data, message):
    (path := tmp_path / "bad.hlo").write_bytes(data)
    with pytest.raises(shardfold.ShardfoldError, match=message):
        shardfold.load(path)
