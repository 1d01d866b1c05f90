"""Lowers small JAX functions with shardings written as strings, such as `"xy,,z"` for `P(("x", "y"), None, "z")`."""

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec


def mesh_of(**sizes):
    return AbstractMesh(tuple(sizes.values()), tuple(sizes), axis_types=(AxisType.Auto,) * len(sizes))


MESH = mesh_of(x=4, y=2)


def spec(layout):
    return PartitionSpec(*[tuple(axes) or None for axes in layout.split(",")] if layout else [])


def array(shape, layout="", dtype=jnp.float32, mesh=MESH):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec(layout)))


def constrain(value, layout):
    return jax.lax.with_sharding_constraint(value, NamedSharding(MESH, spec(layout)))


def lower(function, *arguments, out=None, **options):
    """`out` is the layout of every result."""
    if out is not None:
        options["out_shardings"] = NamedSharding(arguments[0].sharding.mesh, spec(out))
    return jax.jit(function, **options).trace(*arguments).lower(lowering_platforms=("cpu",))
