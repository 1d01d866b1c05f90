"""`shardfold.jax.plan` needs no devices, and `jit` follows what it promised."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardfold

SHAPE = {"data": 64, "model": 4}


def make_mesh(kind):
    return jax.make_mesh((4, 2), ("data", "model"), axis_types=(kind,) * 2)


def shaped(*shape, sharding=None):
    return jax.ShapeDtypeStruct(shape, "f4", sharding=sharding)


def following(plan, fun):
    return shardfold.jax.jit(fun, in_shardings=plan.in_shardings, out_shardings=plan.out_shardings)


@pytest.mark.parametrize(
    "where", [{"mesh": AbstractMesh((64, 4), tuple(SHAPE))}, {"mesh": SHAPE}, {"devices": 256}], ids=str
)
def test_a_pod_is_planned_without_its_devices(where):
    plan = shardfold.jax.plan(jnp.matmul, shaped(65536, 8192), shaped(8192, 8192), hardware="tpu-v5p", **where)
    assert isinstance(plan.mesh, AbstractMesh) and plan.mesh.size == 256
    assert np.prod(plan.out_shardings.shard_shape((65536, 8192))) == 65536 * 8192 // 256


def test_the_mesh_in_context_is_the_default():
    def constrained(x):
        return jax.lax.with_sharding_constraint(jnp.tanh(x), P("model", "data"))

    with jax.set_mesh(mesh := make_mesh(AxisType.Auto)):
        plan = shardfold.jax.plan(constrained, shaped(64, 64))
    assert plan.out_shardings == NamedSharding(mesh, P("model", "data"))


def test_memory_kinds_are_kept():
    device = NamedSharding(make_mesh(AxisType.Auto), P("data"))
    host = device.with_memory_kind("pinned_host")

    def step(weights, state):
        weights += jax.device_put(state, device)
        return weights, jax.device_put(weights * 2, host)

    plan = shardfold.jax.plan(step, shaped(64, 64, sharding=device), shaped(64, 64, sharding=host), mesh=device.mesh)
    for shardings in (plan.in_shardings, plan.out_shardings):
        assert [each.memory_kind for each in shardings] == [device.memory_kind, "pinned_host"]


@pytest.mark.parametrize("keeps_mesh", [True, False])
def test_jit_ignores_the_annotations_that_the_plan_ignored(keeps_mesh):
    mesh = make_mesh(AxisType.Auto)

    def experts(w, x):
        return jnp.einsum("etd,edf->etf", x, jax.lax.with_sharding_constraint(jnp.sin(w), NamedSharding(mesh, P())))

    def another(w, x):
        return experts(w, x)

    arguments = shaped(8, 512, 512), shaped(8, 64, 512)
    plan = shardfold.jax.plan(experts, *arguments, mesh=mesh if keeps_mesh else None, ignore_annotations=True)
    assert shardfold.report(following(plan, experts).lower(*arguments)).sent_bytes == plan.result.after.sent_bytes == 0
    assert shardfold.report(following(plan, another).lower(*arguments)).sent_bytes > 0


def test_a_plan_on_explicit_axes_runs_as_promised():
    def step(weights, x):
        gradients = jax.grad(lambda w: (jnp.tanh(x @ w[0]) @ w[1]).var())(weights)
        return jax.tree.map(jnp.subtract, weights, gradients)

    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.05, shape).astype("f4") for shape in ((256, 1024), (1024, 256))]
    arguments = weights, random.normal(size=(512, 256)).astype("f4")
    plan = shardfold.jax.plan(step, *arguments, mesh=make_mesh(AxisType.Explicit))
    assert not plan.in_shardings[0][0].is_fully_replicated
    with jax.set_mesh(plan.mesh):
        jitted, placed = following(plan, step), jax.device_put(arguments, plan.in_shardings)
        updated, report = jitted(*placed), shardfold.report(jitted.lower(*placed), hardware="cpu")
    assert report.step_seconds <= 1.1 * plan.result.after.step_seconds
    for actual, expected in zip(updated, step(*arguments)):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
