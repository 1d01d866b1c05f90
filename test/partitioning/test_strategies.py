"""Runs every family of strategies in every layout of its operand, and compares with the unsplit op.

A manual computation takes only sizes that divide, so uneven layouts come from a constraint within the program.
"""

import itertools
import random
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import shardfold
from shardfold.api.xla import compile_module
from shardfold.passes.partitioning import partitioners
from shardfold.passes.partitioning.cheapest import _candidates
from shardfold.passes.partitioning.strategies import own_strategies
from support import jax_programs
from support.jax_programs import array, constrain, lower

QUICK = {"xla_backend_optimization_level": 0}
PICKS = jnp.array([3, -2, 40, 0, 7, 7, 12, -90, 9])


def convolve(x, stride=1, padding="SAME", groups=1, **dilations):
    x = x.reshape(x.shape[0], x.shape[1], 1) * jnp.arange(1.0, 5.0)
    kernel = jnp.cos(jnp.arange(3 * (4 // groups) * 8.0)).reshape(3, 4 // groups, 8)
    numbers = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(
        x, kernel, (stride,), padding, dimension_numbers=numbers, feature_group_count=groups, **dilations
    )


def kernel_gradient(x):
    def loss(kernel):
        return jnp.sin(lax.conv_general_dilated(x[:, None], kernel, (2,), "SAME")).sum()

    return jax.grad(loss)(jnp.ones((2, 1, 3)))


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (3, 2), (2, 2), "SAME")


def start(x):
    """Anywhere from well before the first row to well after the last."""
    return (x[0, 0] * 20).astype(jnp.int32)


OPS = {
    "product": lambda x: x.T @ x,
    "sum": lambda x: (x.sum(0), x.max(), (x > 0).all(1), x.prod(1)),
    "sum from a value": lambda x: lax.reduce(x, 5.0, lambda a, b: a + b, (0, 1)),
    "argmax": lambda x: (x.argmax(0), x.argmin(1)),
    "top k": lambda x: lax.top_k(jnp.round(x), 2),
    "sort": lambda x: jnp.sort(x, 0),
    "iota": lambda x: x + lax.broadcasted_iota(x.dtype, x.shape, 0),
    "reshape": lambda x: (x.reshape(-1), x.reshape(x.shape[::-1])),
    "slice": lambda x: (x[1:-2, 3:], x[::3, 1::2], x[-1:]),
    "flip": lambda x: x[::-1, ::-1],
    "roll": lambda x: jnp.roll(x, (3, -1), (0, 1)),
    "pad": lambda x: (jnp.pad(x, ((2, 1), (0, 7)), constant_values=3), jnp.pad(x, 2, "reflect")),
    "interior pad": lambda x: lax.pad(x, 2.0, ((-1, 2, 1), (3, -2, 2))),
    "concatenate": lambda x: jnp.concatenate([x, jnp.sin(x[:3]), x * 2]),
    "dynamic slice": lambda x: lax.dynamic_slice(x, (start(x), -start(x)), (1, 5)),
    "update": lambda x: lax.dynamic_update_slice(x, jnp.sin(x[:5, :1]), (start(x), -start(x))),
    "gather": lambda x: (x.at[PICKS].get(mode="clip"), x.at[PICKS, PICKS[::-1]].get(mode="fill", fill_value=7)),
    "gather by range": lambda x: x[jnp.arange(len(x)), (x[:, 0] * 9).astype(jnp.int32)],
    "scatter": lambda x: (x.at[PICKS].add(jnp.sin(x[:9])), x.at[:, PICKS].max(x[:, :9] + 1)),
    "scatter by range": lambda x: x.at[jnp.arange(len(x)), (x[:, 0] * 9).astype(jnp.int32)].set(5),
    "prefix sum": lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 1, reverse=True)),
    "pool": max_pool,
    "pool gradient": jax.grad(lambda x: jnp.sin(max_pool(x)).sum()),
    "convolution": lambda x: (convolve(x, 2), convolve(x, 1, "VALID", 2, rhs_dilation=(2,))),
    "transposed convolution": lambda x: convolve(x, 1, [(2, 1)], lhs_dilation=(3,)),
    "kernel gradient": kernel_gradient,
}


def run(module, devices, *inputs):
    return compile_module(module, devices, QUICK).run(inputs)


@pytest.fixture
def any_strategy(monkeypatch):
    """Takes a split strategy at random in place of the cheapest, so that those which seldom win are run as well."""
    draw = random.Random(0)

    def pick(site, layouts, sources, free_axes, mesh, *costs):
        assignments = list(_candidates(site, layouts, free_axes, mesh))
        own = [each for each in assignments if site.tensors and site.layout(each, 0) == layouts[0]]
        found = (own_strategies(site, each) for each in [*draw.sample(own, len(own)), assignments[0]])
        return draw.choice(next(filter(None, found)))

    monkeypatch.setattr(partitioners, "cheapest", pick)


@pytest.mark.parametrize(("shape", "rows"), [((16, 24), 4), ((13, 10), 4), ((12, 9), 3)], ids=["even", "uneven", "six"])
@pytest.mark.parametrize("name", OPS)
def test_results_are_the_unsplit_ones(name, shape, rows, any_strategy, monkeypatch):
    monkeypatch.setattr(jax_programs, "MESH", mesh := jax_programs.mesh_of(x=rows, y=2))
    layouts = ["x,y", "yx", ",xy"]
    x = np.random.default_rng(1).normal(size=(len(layouts), *shape)).astype(np.float32)
    lowered = lower(
        lambda x: [OPS[name](constrain(a, each)) for a, each in zip(x, layouts)], array(x.shape, mesh=mesh), out=""
    )
    module = shardfold.load(lowered)
    with warnings.catch_warnings(action="ignore"):
        shardfold.partition(module, emit="xla")
    expected = jax.tree.leaves(jax.jit(lambda x: [OPS[name](a) for a in x])(x))
    for got, wanted in zip(run(module, 2 * rows, x), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


SPLITS = ["{}", '{"x"}', '{"y"}', '{"x", "y"}', '{"y", "x"}', '{"x":(1)2}', '{"x":(2)2, "y"}', '{"y", "x":(1)2}']


def layouts_of(rank):
    def is_valid(dims):
        text = "".join(dims)
        halves = [text.count('"x"') - text.count(other) for other in ('"x":(1)2', '"x":(2)2')]
        return text.count('"y"') < 2 and max(halves) < 2

    return [f"[{', '.join(dims)}]" for dims in itertools.product(SPLITS, repeat=rank) if is_valid(dims)]


@pytest.mark.parametrize("order", ["", ", device_ids=[3, 0, 6, 1, 7, 2, 5, 4]"], ids=["in order", "shuffled"])
@pytest.mark.parametrize("shape", [(8, 16, 8), (7, 16, 10)], ids=["even", "uneven"])
def test_any_chain_of_reshards_keeps_the_value(shape, order):
    type = f"tensor<{'x'.join(map(str, shape))}xf32>"
    chain = random.Random(2).choices(layouts_of(3), k=60)
    steps = [f"%{at + 1} = sdy.reshard %{at} <@mesh, {each}> : {type}" for at, each in enumerate(chain)]
    whole = "{sdy.sharding = #sdy.sharding<@mesh, [{}, {}, {}]>}"
    module = shardfold.load(f"""
        sdy.mesh @mesh = <["x"=4, "y"=2]{order}>
        func.func @main(%0: {type} {whole}) -> ({type} {whole}) {{
          {" ".join(steps)}
          return %{len(chain)} : {type}
        }}""")
    shardfold.partition(module, emit="xla")
    assert all(name in str(module) for name in ("all_to_all", "all_gather", "collective_permute"))
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(run(module, 8, x)[0], x)
