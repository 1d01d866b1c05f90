"""On a mesh with Explicit axes, JAX's constraints are hints and the user's hold, with or without locations."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh, AxisType, auto_axes, reshard
from jax.sharding import PartitionSpec as P

import shardfold
from support.jax_programs import array, lower

EXPLICIT, AUTO = AxisType.Explicit, AxisType.Auto


@pytest.fixture(params=[True, False], ids=["with locations", "without"])
def module_of(request):
    def module_of(middle, types=(EXPLICIT, EXPLICIT)):
        """Gathering the weights, as the types ask, is far dearer than moving the eight rows."""

        def network(x, up, down):
            return jnp.tanh(jnp.tanh(middle(jnp.tanh(jnp.tanh(x @ up) @ down) @ down)) @ up) @ up

        mesh = AbstractMesh((4, 2), ("x", "y"), axis_types=types)
        arguments = [array(shape, "x", mesh=mesh) for shape in ((8, 1024), (1024, 1024), (1024, 1024))]
        with jax.sharding.use_abstract_mesh(mesh):
            return shardfold.load(lower(network, *arguments).as_text(debug_info=request.param))

    return module_of


def after_cosine(result):
    return str(result.module).partition("stablehlo.cosine")[2].partition("stablehlo.dot_general")[0]


@pytest.mark.parametrize("verb", [shardfold.optimize, shardfold.plan])
def test_jaxs_constraints_are_hints(module_of, verb):
    original = module_of(jnp.cos)
    result = verb(shardfold.load(original), "ring")
    assert result.hint_count >= str(original).count("sdy.sharding_constraint") - 1  # that of the result may stay
    assert result.after.sent_bytes < result.before.sent_bytes / 10
    assert "taken as hints" in str(result)


def test_a_reshard_holds(module_of):
    result = shardfold.optimize(module_of(lambda x: reshard(reshard(jnp.cos(x), P("y", None)), P("x"))), "ring")
    assert result.hint_count and '[{"y"}, {}]' in after_cosine(result)


def test_a_constraint_under_auto_axes_holds(module_of):
    def constrained(x):
        return jax.lax.with_sharding_constraint(jnp.sin(jnp.cos(x)), P("y", None))

    result = shardfold.optimize(module_of(auto_axes(constrained, out_sharding=P("x"))), "ring")
    assert result.hint_count and '[{"y"}, {}]' in after_cosine(result)


def test_a_constraint_on_the_auto_axis_of_a_mixed_mesh_holds(module_of):
    module = module_of(lambda x: jax.lax.with_sharding_constraint(jnp.cos(x), P("y", None)), (EXPLICIT, AUTO))
    result = shardfold.optimize(module, "ring")
    assert result.hint_count and '[{"x", "y"}, {}]' in after_cosine(result)


def test_nothing_is_a_hint_with_auto_axes_even_once_every_op_has_a_constraint(module_of):
    module = module_of(lambda x: jax.lax.with_sharding_constraint(jnp.cos(x), P("y", None)), (AUTO, AUTO))
    assert shardfold.plan(shardfold.load(module), "ring").hint_count == 0
    shardfold.propagate(module)
    assert shardfold.plan(shardfold.export(module), "ring").hint_count == 0
