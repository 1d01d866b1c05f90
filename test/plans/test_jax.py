"""`jit(plan=...)` gives the promised program, with no search."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardfold
from benchmarks.xla_judge import measure
from shardfold.passes.planning.planner import Planner
from support import small_model

SAVE = """
import sys, jax, shardfold
from support.small_model import shapes, step
assert jax.device_count() == 1
shardfold.jax.plan(step, *shapes(), devices=8, hardware="ring", donate_argnums=0).save(sys.argv[1])
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "plan.json"
    command, folder = [sys.executable, "-c", SAVE, path], Path(__file__).parents[1]
    subprocess.run(command, check=True, cwd=folder, env={**os.environ, "XLA_FLAGS": ""})
    return path


def assert_same(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), actual, expected)


def test_a_plan_from_a_process_without_devices_keeps_its_promise(path, monkeypatch):
    monkeypatch.delattr(Planner, "search")
    plan = shardfold.jax.load_plan(path)
    verdict = measure(shardfold.load(shardfold.jax.jit(small_model.step, plan=plan).lower(*small_model.shapes())))
    assert verdict.step_seconds == pytest.approx(plan.record.promise.step_seconds, rel=0.1)


@pytest.mark.parametrize("is_placed", [True, False])
def test_steps_run_one_after_another_with_one_compilation(path, is_placed):
    plan, (params, batch) = shardfold.jax.load_plan(path), small_model.arrays()
    step, expected = shardfold.jax.jit(small_model.step, plan=plan), params
    if is_placed:
        params, batch = plan.place(params, batch)
    for _ in range(3):
        (expected, _), previous = jax.jit(small_model.step)(expected, np.asarray(batch)), params
        params, _ = step(params, batch)
    assert_same(params, expected)
    assert previous["layers"][0]["up"].is_deleted()
    for array, planned in zip(jax.tree.leaves(params), jax.tree.leaves(plan.shardings_of(params, batch))):
        assert array.sharding.is_equivalent_to(planned, array.ndim)
    assert step._cache_size() == 1 or not is_placed


def test_arguments_that_lie_otherwise_are_refused(path):
    plan = shardfold.jax.load_plan(path)
    arguments = jax.device_put(small_model.arrays(), NamedSharding(plan.mesh, P()))
    with pytest.raises(shardfold.ShardfoldError, match=r"is sharded as .*plan.place"):
        shardfold.jax.jit(small_model.step, plan=plan)(*arguments)


def test_another_function_or_shape_is_refused(path):
    plan, (params, batch) = shardfold.jax.load_plan(path), small_model.shapes()
    with pytest.raises(
        shardfold.ShardfoldError, match=r"its argument batch is f32\[64,256\], and here it is f32\[3,256"
    ):
        shardfold.jax.jit(small_model.step, plan=plan).lower(params, jax.ShapeDtypeStruct((3, 256), "f4"))
    with pytest.raises(shardfold.ShardfoldError, match=r"this one has `%0 = stablehlo.sine.*test_jax.py"):
        shardfold.jax.jit(lambda p, x: small_model.step(p, jnp.sin(x)), plan=plan).lower(params, batch)
    with pytest.raises(shardfold.ShardfoldError, match="hardware= cannot go with it"):
        shardfold.jax.jit(small_model.step, plan=plan, hardware="h100")
    with pytest.raises(shardfold.ShardfoldError, match="load_plan reads one"):
        shardfold.jax.jit(small_model.step, plan=path)


def test_a_pod_is_lowered_for_without_its_devices(tmp_path):
    shapes = jax.ShapeDtypeStruct((65536, 8192), "f4"), jax.ShapeDtypeStruct((8192, 8192), "f4")
    shardfold.jax.plan(jnp.matmul, *shapes, devices=256, hardware="tpu-v5p").save(tmp_path / "plan.json")
    plan = shardfold.jax.load_plan(tmp_path / "plan.json")
    assert isinstance(plan.mesh, AbstractMesh)
    lowered = shardfold.jax.jit(jnp.matmul, plan=plan).trace(*shapes).lower(lowering_platforms=("tpu",))
    assert shardfold.report(lowered).flops == 2 * 65536 * 8192 * 8192 // 256
    with pytest.raises(shardfold.ShardfoldError, match="256 devices are not at hand"):
        plan.place(*shapes)


@pytest.mark.parametrize("kinds", [(AxisType.Explicit,) * 2, (AxisType.Auto,) * 2], ids=["Explicit", "Auto"])
def test_keys_unused_arguments_callbacks_and_constraints_in_a_mesh_context(kinds, tmp_path):
    mesh, seen = jax.make_mesh((4, 2), ("data", "model"), axis_types=kinds), []

    def step(params, batch, key, unused, rate):
        move = jax.sharding.reshard if mesh.explicit_axes else jax.lax.with_sharding_constraint
        noise = move(jax.random.normal(key, (256,)), P()) * rate
        params, loss = small_model.step(params, batch + noise)
        jax.debug.callback(seen.append, loss)
        return params, jax.random.key_data(key), jax.random.split(key, 8)

    arguments = *small_model.arrays(), jax.random.key(0), np.ones(8), 0.5
    shardfold.jax.plan(step, *arguments, mesh=mesh, hardware="ring").save(tmp_path / "plan.json")
    plan = shardfold.jax.load_plan(tmp_path / "plan.json")
    assert plan.mesh == mesh
    with jax.set_mesh(mesh):
        jitted, placed = shardfold.jax.jit(step, plan=plan), plan.place(*arguments)
        actual = jitted(*placed)
        assert_same(actual[:2], jax.jit(step)(*arguments)[:2])
    jax.effects_barrier()
    with jax.set_mesh(mesh):
        jitted(actual[0], *placed[1:])
    assert jitted._cache_size() == 1
    assert not actual[0]["layers"][0]["up"].is_fully_replicated and len(seen) >= 2
