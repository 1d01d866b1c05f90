"""GSPMD annotations, frontend attributes and GShard's helpers."""

import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.mlir import hlo_to_stablehlo
from jaxlib.xla_client import HloSharding

import shardfold
from shardfold.api.xla import compile_module

X = np.arange(64, dtype=np.float32).reshape(8, 8) / 64


def with_arguments(*shardings):
    arguments = [f'%a{i}: tensor<12x12xf32> {{mhlo.sharding = "{text}"}}' for i, text in enumerate(shardings)]
    return shardfold.load(f"func.func @main({', '.join(arguments)}) {{ return }}")


def tiles(text):
    sharding = HloSharding.from_string(text)
    if sharding.is_replicated():
        return [[list(range(12))]]
    grid = np.reshape(sharding.tile_assignment_devices(), (*sharding.tile_assignment_dimensions()[:2], -1))
    return np.sort(grid).tolist()


@st.composite
def tilings(draw):
    sizes = draw(st.permutations([2, 2, 3]))
    strided = np.arange(12).reshape(sizes).transpose(draw(st.permutations(range(3)))).flatten().tolist()
    devices = draw(st.just(strided) | st.permutations(range(12)))
    shape = draw(st.sampled_from(["2,6,1", "3,2,2", "1,4,3", "12,1,1", "2,1,6"]))
    return f"{{devices=[{shape}]{','.join(map(str, devices))} last_tile_dim_replicate}}"


@given(st.lists(tilings(), min_size=1, max_size=3))
def test_any_tilings_survive_the_round_trip(shardings):
    text = str(shardfold.export(with_arguments(*shardings), "gspmd"))
    assert list(map(tiles, re.findall(r'mhlo.sharding = "(.*?)"', text))) == list(map(tiles, shardings))


@pytest.mark.parametrize(
    ("shardings", "message"),
    [
        (["{devices=[2,2]"], "is not a GSPMD sharding"),
        (["{devices=[2,1]0,0}"], "from 0 to 1 once"),
        (["{devices=[4,1]<=[2,2]T(0,0)}"], "from 0 to 1 once"),
        (["{devices=[0,1]<=[0]}"], "has 0 devices"),
        (["{devices=[-2,-2]<=[4]}"], "numbers from 0"),
        (["{devices=[4]<=[4]}"], "has 1 dimensions"),
        (["{devices=[2,1]<=[2]}", "{devices=[4,1]<=[4]}"], "some shardings are for 2 devices"),
        (["{devices=[1000000,1000000]<=[1000000,1000000]}"], "the limit is"),
    ],
)
def test_a_bad_sharding_is_refused_and_changes_nothing(shardings, message):
    module = with_arguments(*shardings)
    before = str(module)
    with pytest.raises(shardfold.ShardfoldError, match=message):
        shardfold.propagate(module)
    assert str(module) == before


def through_gspmd(lowered):
    return shardfold.export(shardfold.load(lowered), "gspmd")


def through_hlo(lowered):
    return shardfold.load(hlo_to_stablehlo(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()))


@pytest.mark.parametrize("route", [through_gspmd, through_hlo])
@pytest.mark.parametrize("manual_axes", [{"x", "y"}, {"x"}], ids=["manual", "partly manual"])
def test_a_foreign_module_gives_the_same_results(route, manual_axes):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (4, 2)), ("x", "y"))
    rows, columns = jax.NamedSharding(mesh, jax.P("x")), jax.NamedSharding(mesh, jax.P(None, "y"))

    def step(a, b):
        product = jax.lax.with_sharding_constraint(a @ b, columns)
        specs = {"in_specs": jax.P("x"), "out_specs": (jax.P(), jax.P("x")), "axis_names": manual_axes}
        return jax.shard_map(lambda u, v: (jax.lax.psum(u + v, "x"), u * 2), mesh=mesh, **specs)(product, a)

    jitted = jax.jit(step, in_shardings=(rows, columns), out_shardings=columns)
    module = route(jitted.lower(X, X))
    shardfold.propagate(module)
    assert "sdy.manual_computation" in str(module)
    assert not re.search(r"mhlo\.sharding|custom_call", str(module))
    for got, wanted in zip(compile_module(shardfold.export(module), 8).run([X, X]), jitted(X, X), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("annotate", "rows_and_columns_of_device_1"),
    [
        (lambda x: shardfold.gshard.replicate(x), np.s_[:, :]),
        (lambda x: shardfold.gshard.split(x, 1, 8), np.s_[:, 1:2]),
        (lambda x: shardfold.gshard.split(x, 0, 2), np.s_[:4, :]),
        (lambda x: shardfold.gshard.shard(x, np.arange(8).reshape(4, 2).T), np.s_[4:, :2]),
        (lambda x: shardfold.gshard.shard(x, [[7, 2, 1, 0], [3, 4, 6, 5]]), np.s_[:4, 4:6]),
    ],
)
def test_gshard_annotations_place_the_pieces(annotate, rows_and_columns_of_device_1):
    (piece,) = [shard.data for shard in jax.jit(annotate)(X).addressable_shards if shard.device.id == 1]
    np.testing.assert_array_equal(piece, X[rows_and_columns_of_device_1])


def test_gshard_refuses_an_uneven_spread():
    with pytest.raises(shardfold.ShardfoldError, match="3 pieces evenly over 8"):
        shardfold.gshard.split(X, 0, 3)


def test_a_replicated_result_stays_so_in_the_gspmd_form():
    module = shardfold.load("""sdy.mesh @mesh = <["x"=2]>
    func.func @main(%a: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
        -> (tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}) {
      %0 = stablehlo.abs %a : tensor<4xf32>
      return %0 : tensor<4xf32>
    }""")
    assert "all-gather" in compile_module(shardfold.export(module, "gspmd"), 2).hlo
