"""A `shard_map` fixes its own axes, and no more."""

import jax
import jax.numpy as jnp
import pytest

import shardfold
from support.jax_programs import MESH, array, lower, mesh_of, spec


def mapped(body, given, returned, mesh=MESH, **options):
    specs = {"in_specs": tuple(map(spec, given)), "out_specs": spec(returned)}
    return jax.shard_map(body, mesh=mesh, check_vma=False, **specs, **options)


def planned(lowered, **options):
    result = shardfold.plan(shardfold.load(lowered), "ring", ignore_annotations=True, **options)
    assert shardfold.check(result.module, shardfold.load(lowered))
    return result


def after_a_product(body, returned="x,y"):
    return lower(lambda x, w: mapped(body, ["x,y"], returned)(x @ w), array((64, 32), "x,"), array((32, 32), "x,"))


def test_a_body_that_works_on_any_block_follows_any_mesh():
    def body(x, w):
        hidden = jnp.tanh(x @ w).reshape(8, 4, 8)
        return jax.nn.softmax(hidden + jnp.arange(8.0)).sum(1).T * 2

    lowered = lower(mapped(body, ["x,", ""], ",x"), array((32, 16), "x,"), array((16, 32)))
    result = planned(lowered, mesh="rows=2")
    assert str(result.mesh) == "rows=2"
    assert result.after.flops == 2 * 32 * 16 * 32 / 2


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x - x.mean(0),
        lambda x: x + jnp.arange(16.0)[:, None],
        lambda x: x @ x,
        lambda x: x + x.T,
        lambda x: x[::-1],
        lambda x: x.reshape(8, 32).T.reshape(16, 16),
    ],
)
def test_a_body_that_depends_on_its_block_keeps_its_axes(body):
    with pytest.raises(shardfold.ShardfoldError, match=r'written for axis "x" of size 4, which the mesh z=8 lacks'):
        planned(after_a_product(body), mesh="z=8")


def test_more_devices_become_a_further_axis():
    lowered = after_a_product(lambda x: x - x.mean(0))
    assert str(planned(lowered, devices=16).mesh) == "data=2 x x=4 x y=2"
    with pytest.raises(shardfold.ShardfoldError, match="written for x=4 x y=2, which 12 devices cannot form"):
        planned(lowered, devices=12)


def test_collectives_keep_the_mesh():
    with pytest.raises(shardfold.ShardfoldError, match="names devices of the mesh x=4 x y=2"):
        planned(after_a_product(lambda x: jax.lax.psum(x, "y"), "x,"), devices=16)


@pytest.mark.parametrize("hardware", ["ring", "h100"])
def test_the_body_is_planned_on_the_other_axes(hardware):
    mesh, size = mesh_of(s=2, d=4), 256

    def stage(x, w):
        hidden = jax.lax.ppermute(jnp.tanh(x @ w[0]), "s", [(0, 1), (1, 0)])
        return jax.lax.psum(hidden @ w[0], "s")

    step = mapped(stage, ["", "s"], "", mesh, axis_names={"s"})
    lowered = lower(step, array((size, size), mesh=mesh), array((2, size, size), "s,,", mesh=mesh))
    result = shardfold.plan(shardfold.load(lowered), hardware, ignore_annotations=True)
    assert result.after.flops == result.before.flops / 4
    assert shardfold.report(shardfold.export(result.module), hardware=hardware).flops == result.after.flops
    assert shardfold.check(result.module, shardfold.load(lowered))
