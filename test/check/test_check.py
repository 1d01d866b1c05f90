"""Each run starts a process, so one module covers several cases."""

import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import shardfold
from shardfold.api.checking.comparison import absolute_tolerance, compare, relative_tolerance
from shardfold.api.checking.inputs import make_inputs, stray_indices
from shardfold.api.checking.programs import Endpoint, describe
from shardfold.api.xla import compile_module
from shardfold.passes.forms.unshard import unshard

MESH = jax.make_mesh((4, 2), ("data", "model"), axis_types=(jax.sharding.AxisType.Auto,) * 2)


def lowered(function):
    def array(shape, *spec):
        return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=jax.NamedSharding(MESH, jax.P(*spec)))

    return shardfold.load(jax.jit(function).lower(array((8, 16), "data"), array((16, 16), None, "model")))


def scanned(x, w):
    y, _ = jax.lax.scan(lambda x, _: (jnp.tanh(x @ w), None), x, length=3)
    y = jax.lax.with_sharding_constraint(y, jax.NamedSharding(MESH, jax.P(None, "data")))
    return y, y.astype(jnp.bfloat16).sum(), x.argmax(1), jnp.linalg.cholesky(w @ w.T + jnp.eye(16))


def manual(x, w):
    total = jax.shard_map(lambda x: jax.lax.psum(x, "data"), mesh=MESH, in_specs=jax.P("data"), out_specs=jax.P())
    return total(x @ w) + 1


def endpoint(dtype, shape=(4,), name=None):
    return Endpoint(name, shape, np.dtype(dtype), None)


@pytest.mark.parametrize("form", ["sdy", "xla", "gspmd"])
def test_each_form_matches_the_unsharded_module(form):
    module = lowered(scanned)
    shardfold.propagate(module)
    module = shardfold.export(module, form=form)
    before = str(module)
    result = shardfold.check(module)
    assert result, result
    assert str(result).startswith("ok: 4 of 4 results on 8 devices match the unsharded module")
    assert str(module) == before


def test_the_unsharded_module_has_no_trace_of_sharding():
    module = lowered(scanned)
    shardfold.propagate(module)
    assert unshard(module.operation)
    assert not re.search(r"sdy\.(?!(op_)?sharding_rule)", str(module))


def test_manual_computations_stay_in_the_reference():
    result = shardfold.check(lowered(manual))
    assert result, result
    assert "replicated outside its manual computations" in str(result)


def test_a_mismatch_gives_the_worst_place():
    wrong = lowered(lambda x, w: (x, (x @ w).at[5, 3].add(1).at[0, 0].add(0.1)))
    result = shardfold.check(wrong, lowered(lambda x, w: (x, x @ w)), inputs={"x": np.zeros((8, 16))})
    assert not result
    (mismatch,) = result.mismatches
    assert (mismatch.position, mismatch.index, mismatch.mismatch_count) == (1, (5, 3), 2)
    assert re.search(
        r"test_check\.py:\d+:\d+: 2 of 128 elements differ; the worst is at \[5, 3\]: 1, expected 0", str(result)
    )


def test_indices_are_drawn_at_and_past_their_bounds():
    def module(function):
        return shardfold.load(jax.jit(function).lower(jnp.zeros((64, 4)), 0))

    clamping = module(lambda x, row: jax.lax.dynamic_update_slice(x, jnp.ones((1, 4)), (row, 0)))
    dropping = module(lambda x, row: x.at[row].set(1))
    result = shardfold.check(dropping, clamping)
    assert not result
    assert "4 of 256 elements differ" in str(result)
    assert str(result).endswith("with indices at and past their bounds")


def test_only_indices_stray_and_only_if_they_are_not_given():
    def function(table, tokens, row, trips, divisor):
        table = jax.lax.fori_loop(
            0, trips, lambda _, table: jax.jit(lambda row: table.at[0, row + 1].add(1))(row), table
        )
        return table[tokens] / divisor

    tokens = jnp.zeros(40, jnp.uint8)
    program = describe(shardfold.load(jax.jit(function).lower(jnp.zeros((100, 4)), tokens, 0, 0, 0)), 1e9)
    assert program.index_bounds == {1: 100, 2: 100}
    runs = stray_indices(program.arguments, program.index_bounds, (), 0)
    assert sorted(int(run[2]) for run in runs) == [-101, -1, 0, 99, 100]
    (run,) = stray_indices(program.arguments, program.index_bounds, {"arg2": 1}, 0)
    assert run.keys() == {1}
    assert {0, 99, 100} < set(run[1].tolist()) <= set(range(101))


def test_an_endless_loop_is_stopped():
    endless = lowered(lambda x, w: jax.lax.while_loop(lambda x: x.sum() > 0, jnp.abs, x))
    with pytest.raises(shardfold.ShardfoldError, match="did not end within 1 s"):
        shardfold.check(endless, timeout=1)


def identity(type, prelude=""):
    return f"{prelude} func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}"


def with_callback(x, w):
    jax.debug.print("{}", x)
    return x


@pytest.mark.parametrize(
    ("module", "against", "message"),
    [
        (identity("tensor<100000x100000xf32>"), None, "too large to run here: .* 80(.0)? GB"),
        (identity("tensor<f32>", 'sdy.mesh @mesh = <["x"=4096]>'), None, "4,096 devices"),
        (identity("tensor<?xf32>"), None, "give --shape arg0=SIZE"),
        (identity("tensor<f32>").replace("@main", "@other"), None, "no function @main"),
        (identity("tensor<4xf32>"), identity("tensor<4xi32>"), r"argument 0 is float32\[4\] here and int32\[4\]"),
        (lowered(with_callback), None, "needs the program that made the module"),
        (lowered(lambda x, w: jax.ffi.ffi_call("nowhere", x)(x)), None, "XLA cannot compile the module: .*nowhere"),
    ],
    ids=["bytes", "devices", "dynamic", "no main", "signatures", "callback", "custom call"],
)
def test_refusals(module, against, message):
    with pytest.raises(shardfold.ShardfoldError, match=message):
        shardfold.check(module, against)


def test_inputs_are_seeded_and_can_be_given_in_part(tmp_path):
    endpoints = [endpoint(np.float32), endpoint(ml_dtypes.bfloat16, name="w"), endpoint(np.int32)]
    np.savez(tmp_path / "in.npz", w=np.arange(4).astype(ml_dtypes.bfloat16), arg2=[7, 7, 7, 7])
    random, given = make_inputs(endpoints, (), 1), make_inputs(endpoints, tmp_path / "in.npz", 1)
    assert [array.tolist() for array in given] == [random[0].tolist(), [0, 1, 2, 3], [7] * 4]
    assert [array.dtype for array in given] == [each.dtype for each in endpoints]
    assert make_inputs(endpoints, (), 2)[0].tolist() != random[0].tolist()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": 0}, "input 'y' is no argument"),
        ([np.zeros(3, int)], r"is int64\[3\], and @main takes int32\[4\]"),
        ([np.zeros(4)], r"is float64\[4\]"),
        (__file__, "as an .npz file"),
    ],
)
def test_inputs_that_do_not_fit(given, message):
    with pytest.raises(shardfold.ShardfoldError, match=message):
        make_inputs([endpoint(np.int32)], given, 0)


@pytest.mark.parametrize(
    ("dtype", "actual", "expected", "count"),
    [
        (np.float32, [1.00001, 1.01], [1, 1], 1),
        (np.float64, [1.00001, 1], [1, 1], 1),
        (ml_dtypes.bfloat16, [1.01, 1.25], [1, 1], 1),
        (np.int64, [2**62 + 1, 0], [2**62, 0], 1),
        (np.float32, [np.nan, np.nan, np.inf, 0], [np.nan, 1, np.inf, -np.inf], 2),
        (np.float32, [-1e30, 1, 1, 2], [-1e30, 1, 1, 1], 1),
    ],
)
def test_tolerances(dtype, actual, expected, count):
    actual, expected = np.array(actual, dtype), np.array(expected, dtype)
    rtol = relative_tolerance([actual.dtype])
    atol = absolute_tolerance(expected, expected, rtol)
    assert compare(0, endpoint(dtype, actual.shape), actual, expected, rtol, atol).mismatch_count == count


def test_running_splits_and_joins_arrays_on_more_devices_than_jax_has():
    type = "tensor<6x8xi64>"
    module = shardfold.load(f"""sdy.mesh @mesh = <["x"=3, "y"=4]>
    func.func @main(%x: {type} {{sdy.sharding = #sdy.sharding<@mesh, [{{}}, {{"y"}}]>}})
        -> ({type} {{sdy.sharding = #sdy.sharding<@mesh, [{{"x"}}, {{"y":(2)2}}]>}}) {{
      %y = stablehlo.negate %x : {type}
      return %y : {type}
    }}""")
    values = np.arange(48).reshape(6, 8) << 40
    np.testing.assert_array_equal(compile_module(module, 12).run([values])[0], -values)
    assert not jax.config.jax_enable_x64
