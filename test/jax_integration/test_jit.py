"""`shardfold.jax.jit` does what `jax.jit` does, on a module that shardfold has rewritten."""

import functools
import gc
import re
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardfold
from shardfold.dialect.bindings import ir

X = np.linspace(-1, 1, 16 * 32, dtype=np.float32).reshape(16, 32)
W = np.linspace(-1, 1, 32 * 32, dtype=np.float32).reshape(32, 32)


def make_mesh(kind=AxisType.Auto):
    return jax.make_mesh((4, 2), ("data", "model"), axis_types=(kind,) * 2)


def on(*spec):
    return NamedSharding(make_mesh(), P(*spec))


def layer(x, w):
    return jnp.tanh(x @ w)


def assert_close(actual, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), actual, expected)


def collectives(jitted, *args):
    text = jitted.lower(*args).compile().as_text()
    return sorted(re.findall(r" (all-to-all|all-gather|all-reduce|collective-permute)(?:-start)?\(", text))


class Spy:
    """Propagates, and keeps the text of each module that it is given."""

    def __init__(self):
        self.modules = []

    def __call__(self, module):
        self.modules.append(module.operation.get_asm(enable_debug_info=True))
        shardfold.propagate(module)


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
def x():
    return jax.device_put(X, on("data"))


@pytest.fixture
def w():
    return jax.device_put(W, on(None, "model"))


def test_committed_inputs_are_propagated(x, w):
    jitted = shardfold.jax.jit(layer)
    assert re.search(r'sharding_constraint %\w+ <@mesh, \[{"data"}, {"model"}\]>', jitted.lower(x, w).as_text())
    result = jitted(x, w)
    assert_close(result, layer(X, W))
    assert result.sharding.is_equivalent_to(on("data", "model"), 2)


def test_plain_jit_of_the_same_function_is_untouched(x, w):
    shardfold.jax.jit(layer)(x, w)
    assert "sharding_constraint" not in jax.jit(layer).lower(x, w).as_text()


def test_in_and_out_shardings():
    jitted = shardfold.jax.jit(layer, in_shardings=(on("data"), on(None, "model")), out_shardings=on(None, "data"))
    result = jitted(X, W)
    assert_close(result, layer(X, W))
    assert result.sharding == on(None, "data")


def test_uncommitted_input_beside_a_committed_one(w):
    assert_close(shardfold.jax.jit(layer)(X, w), layer(X, W))


def test_one_device():
    assert_close(shardfold.jax.jit(layer)(X, W), layer(X, W))


def test_changing_one_intermediate_sharding_changes_the_collectives(x):
    def split_sine_by_column(module):
        shardfold.propagate(module)
        main = ir.SymbolTable(module.operation)["main"]
        (sine,) = [op for op in main.regions[0].blocks[0] if op.operation.name == "stablehlo.sine"]
        sine.attributes["sdy.sharding"] = ir.Attribute.parse('#sdy.sharding_per_value<[<@mesh, [{}, {"data"}]>]>')

    def function(x):
        return jnp.exp(jnp.sin(jnp.cos(x)))

    changed = shardfold.jax.jit(function, rewrite=split_sine_by_column)
    assert collectives(shardfold.jax.jit(function), x) == []
    assert "all-to-all" in collectives(changed, x)
    assert_close(changed(x), function(X))


def test_pytrees_keywords_static_and_unused_arguments(x, w):
    @shardfold.jax.jit(static_argnames="mode")
    def step(params, unused, *, batch, mode, scale=2.0):
        y = layer(batch["x"], params["w"]) * scale
        return {"y": y if mode == "same" else -y, "rest": (None, params["w"], 3)}

    result = step({"w": w}, x, batch={"x": x}, mode="negated", scale=3.0)
    assert_close(result, {"y": -3 * layer(X, W), "rest": (None, W, 3)})
    assert step.__name__ == "step"


def test_one_rewrite_per_signature_and_then_the_fast_path(spy, x, w):
    jitted = shardfold.jax.jit(layer, rewrite=spy)
    for _ in range(3):
        jitted(x, w)
    jitted.lower(x, w).compile()
    assert len(spy.modules) == 1
    jitted(jax.device_put(X, on("model")), w)
    jitted(x[:8], w)
    assert len(spy.modules) == 3
    assert type(jitted) is type(jax.jit(layer))


def test_the_module_has_names_and_source_locations(spy, x, w):
    shardfold.jax.jit(lambda params: layer(**params), rewrite=spy)({"x": x, "w": w})
    assert "params['w']" in spy.modules[0]
    assert __file__ in spy.modules[0]


@pytest.mark.parametrize("options", [{}, {"out_shardings": on(None, "model")}])
def test_donation(options, w):
    result = shardfold.jax.jit(lambda w: w * 2, donate_argnames="w", **options)(w)
    assert w.is_deleted()
    assert_close(result, W * 2)


def test_keys_and_closed_over_constants(x, w):
    def noisy(key, keys, x):
        key, other = jax.random.split(key)
        return key, jax.vmap(jax.random.fold_in)(keys, jnp.arange(8)), x @ w @ W + jax.random.normal(other, x.shape)

    arguments = jax.random.key(0), jax.device_put(jax.random.split(jax.random.key(1), 8), on("data")), x
    *keys, result = shardfold.jax.jit(noisy)(*arguments)
    *expected_keys, expected = jax.jit(noisy)(*arguments)
    assert all((key == expected_key).all() for key, expected_key in zip(keys, expected_keys))
    assert_close(result, expected)


def test_loops_and_branches(x, w):
    def function(x, w):
        x, sums = jax.lax.scan(lambda x, _: (layer(x, w), x.sum(1)), x, length=3)
        return jax.lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), sums

    assert_close(shardfold.jax.jit(function)(x, w), function(X, W))


def test_custom_call():
    matrices = jax.device_put(np.tile(4 * np.eye(4, dtype=np.float32), (8, 1, 1)), on("data"))
    jnp.linalg.cholesky(np.eye(2))  # makes JAX load LAPACK

    def factor(a):
        types = jax.ShapeDtypeStruct(a.shape, a.dtype), jax.ShapeDtypeStruct(a.shape[:1], jnp.int32)
        return jax.ffi.ffi_call("lapack_spotrf_ffi", types)(a * 4, uplo=np.uint8(ord("L")))[0]

    assert_close(shardfold.jax.jit(factor)(matrices), matrices)


def test_callbacks(x, capsys):
    seen = []

    @shardfold.jax.jit
    def function(x):
        jax.debug.print("largest {}", x.max())
        for step in range(2):
            io_callback(lambda value: seen.append(int(value)), None, x.max() + step, ordered=True)
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x * 2) + 1

    assert_close(function(x), 1 - 2 * X)
    jax.effects_barrier()
    assert "largest 1.0" in capsys.readouterr().out
    assert seen == [1, 2]


@pytest.mark.parametrize("manual", [{"data"}, {"data", "model"}])
def test_shard_map(manual, x, w):
    def function(x, w):
        total = functools.partial(jax.lax.psum, axis_name="data")
        return jax.shard_map(total, mesh=make_mesh(), in_specs=P("data"), out_specs=P(), axis_names=manual)(x @ w)

    assert_close(shardfold.jax.jit(function)(x, w), (X @ W).reshape(4, 4, 32).sum(0))


def test_explicit_axes(spy):
    def gradient(x, w):
        return jax.grad(lambda w: layer(x, w).sum())(w)

    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        result = shardfold.jax.jit(gradient, rewrite=spy)(
            jax.device_put(X, P("data")), jax.device_put(W, P(None, "model"))
        )
    assert_close(result, gradient(X, W))
    assert result.sharding.spec == P(None, "model")
    assert len(spy.modules) == 1


@pytest.mark.parametrize(
    ("transform", "program_count"),
    [
        (jax.jit, 1),
        (lambda f: jax.vmap(f, (0, None)), 1),
        (lambda f: jax.grad(lambda x, w: f(x, w).sum(), 1), 2),
        (lambda f: lambda x, w: jax.jvp(f, (x, w), (x, w)), 1),
        (lambda f: jax.jit(jax.grad(lambda x, w: jax.checkpoint(f)(x, w).sum())), 1),
    ],
)
def test_under_transformations(transform, program_count, spy, x, w):
    assert_close(transform(shardfold.jax.jit(layer, rewrite=spy))(x, w), transform(layer)(X, W))
    assert len(spy.modules) == program_count


def test_an_unused_result_under_grad(x, w):
    def gradient(jit):
        return jax.grad(lambda w: jit(lambda w: (layer(x, w).sum(), w * 2, w.argmax()))(w)[0])(w)

    assert_close(gradient(shardfold.jax.jit), gradient(jax.jit))


def test_the_outer_of_two_rewrites_applies(spy, x, w):
    inner = Spy()
    shardfold.jax.jit(lambda x, w: shardfold.jax.jit(layer, rewrite=inner)(x, w) + 1, rewrite=spy)(x, w)
    assert (len(spy.modules), len(inner.modules)) == (1, 0)


def test_export_and_disabled_jit(x, w):
    jitted = shardfold.jax.jit(layer)
    assert_close(jax.export.export(jitted)(x, w).call(x, w), layer(X, W))
    with jax.disable_jit():
        assert_close(jitted(x, w), layer(X, W))


def test_a_failed_rewrite_is_raised_and_not_cached(x, w):
    def refuse(module):
        raise shardfold.ShardfoldError("not today")

    jitted = shardfold.jax.jit(layer, rewrite=refuse)
    for _ in range(2):
        with pytest.raises(shardfold.ShardfoldError, match="not today"):
            jitted(x, w)


def test_a_failed_lowering_keeps_its_own_error(spy, x, w):
    unlowerable = jax.extend.core.Primitive("unlowerable")
    unlowerable.def_abstract_eval(lambda value: value)
    with pytest.raises(NotImplementedError, match="unlowerable"):
        jax.jit(lambda x, w: unlowerable.bind(shardfold.jax.jit(layer, rewrite=spy)(x, w)))(x, w)
    shardfold.jax.jit(layer, rewrite=spy)(x, w)
    assert len(spy.modules) == 1


def test_the_module_of_a_failed_lowering_is_freed(x, w):
    modules = []

    def fail(context, value):
        modules.append(weakref.ref(context.module_context.module))
        raise NotImplementedError("unlowerable")

    unlowerable = jax.extend.core.Primitive("unlowerable")
    unlowerable.def_abstract_eval(lambda value: value)
    jax.interpreters.mlir.register_lowering(unlowerable, fail)
    with pytest.raises(NotImplementedError, match="unlowerable"):
        jax.jit(lambda x, w: unlowerable.bind(shardfold.jax.jit(layer)(x, w)))(x, w)
    gc.collect()
    assert [module() for module in modules] == [None]


def test_it_raises_if_jax_stops_reporting_the_end_of_a_lowering(monkeypatch, x, w):
    shardfold.jax.jit(layer)(x, w)
    monkeypatch.setattr("jax._src.dispatch.JAXPR_TO_MLIR_MODULE_EVENT", "/renamed")
    with pytest.raises(shardfold.ShardfoldError, match="does not report the end of a lowering"):
        shardfold.jax.jit(layer).lower(x, w)


def test_a_fall_back_is_a_warning(x, w):
    with pytest.warns(shardfold.ShardfoldWarning, match="what `propagate` gives"):
        shardfold.jax.jit(layer).lower(x, w)


@pytest.mark.parametrize("options", [{}, {"constraints_as_hints": True}, {"rewrite": "plan"}], ids=str)
def test_keys_that_are_returned_stay_whole(options):
    def function(w, x, key):
        return layer(x, w) @ w.T, (jax.random.key(1), jax.random.split(key, 3), jax.random.fold_in(key, 1))

    w, x = jax.device_put(np.ones((64, 128), "f4"), on("model", "data")), np.ones((256, 64), "f4")
    arguments = w, jax.device_put(x, on("model")), jax.random.key(0)
    (_, keys), (_, expected) = shardfold.jax.jit(function, **options)(*arguments), jax.jit(function)(*arguments)
    assert all((key == expected_key).all() for key, expected_key in zip(keys, expected))


def test_a_partitioners_callback_sees_the_layouts_that_jax_jit_gives_it():
    seen = []

    def partition(mesh, arguments, result):
        seen.append([each.sharding.devices_indices_map(each.shape) for each in arguments])
        return mesh, jnp.add, arguments[0].sharding, (arguments[0].sharding,) * 2

    add = custom_partitioning(lambda a, b: a + b)
    add.def_partition(partition, sharding_rule="i j, i j -> i j")

    def function(x, w):
        return add(x @ w, jnp.sin(x) @ w) @ w

    x = jax.ShapeDtypeStruct((8, 4096), "f4", sharding=on(("data", "model")))
    w = jax.ShapeDtypeStruct((4096, 4096), "f4", sharding=on(("data", "model")))
    sent = []
    for jit in (jax.jit, shardfold.jax.jit):
        lowered = jit(function, out_shardings=x.sharding).lower(x, w)
        sent.append(shardfold.report(lowered).sent_bytes)
        lowered.compile()
    assert seen[0] == seen[-1] and len(seen) >= 2
    assert sent[1] < sent[0]


POD = jax.sharding.AbstractMesh((64,), ("x",), axis_types=(AxisType.Auto,))


def on_pod(*shape):
    return jax.ShapeDtypeStruct(shape, "f4", sharding=NamedSharding(POD, P("x")))


@pytest.mark.parametrize(
    "lower",
    [
        pytest.param(lambda f, *args: jax.export.export(f, platforms=["tpu"])(*args), id="export"),
        pytest.param(lambda f, *args: f.trace(*args).lower(lowering_platforms=("tpu",)), id="lower"),
    ],
)
def test_a_program_for_absent_devices_is_rewritten_within_the_limit(lower):
    arguments = on_pod(64, 4096), on_pod(4096, 4096)
    before, after = (lower(jit(layer), *arguments) for jit in (jax.jit, shardfold.jax.jit(hardware="tpu-v5p")))
    assert shardfold.report(after).sent_bytes < shardfold.report(before).sent_bytes / 10
    with pytest.raises(shardfold.ShardfoldError, match="no plan fits in 1 kB"):
        lower(shardfold.jax.jit(layer, hardware="tpu-v5p", memory="1kB"), *arguments)


def test_an_export_for_cuda_is_not_priced_as_the_local_cpus(x, w):
    with pytest.warns(shardfold.ShardfoldWarning, match="no cuda device is at hand, so h100 was assumed"):
        jax.export.export(shardfold.jax.jit(layer), platforms=["cuda"])(x, w)


def test_rewrites_on_other_threads_and_after_listeners_are_cleared(spy, x, w):
    shardfold.jax.jit(layer)(x, w)
    jax.monitoring.clear_event_listeners()
    threads = [threading.Thread(target=shardfold.jax.jit(layer, rewrite=spy), args=(x, w)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(spy.modules) == 3


def test_unknown_rewrite():
    with pytest.raises(shardfold.ShardfoldError, match="rewrite='fastest' is unknown"):
        shardfold.jax.jit(layer, rewrite="fastest")


def test_flags_are_left_as_found(x, w):
    before = dict(jax.config.values)
    shardfold.jax.jit(layer)(x, w)
    assert dict(jax.config.values) == before
