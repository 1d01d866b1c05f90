"""`shardfold.jax.plan`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from shardfold.api import planning
from shardfold.api.loading import load
from shardfold.dialect.rules.user import UserRules
from shardfold.dialect.sharding import Sharding
from shardfold.jax.devices import hardware_of
from shardfold.jax.shardings import named_sharding


@dataclass(frozen=True, repr=False)
class Plan:
    """Shardings for `jit` and `jax.device_put`. Printed, it is the summary that the command shows."""

    in_shardings: tuple[Any, ...]  # a pytree of NamedSharding per argument
    out_shardings: Any
    mesh: jax.sharding.Mesh
    result: planning.Result

    def __repr__(self) -> str:
        return repr(self.result)


def plan(
    fun: Callable[..., Any],
    *args: Any,
    mesh: jax.sharding.Mesh | Mapping[str, int] | None = None,
    devices: Sequence[Any] | None = None,
    hardware: Any = None,
    memory: str | float | None = None,
    donate_argnums: int | Sequence[int] = (),
    ignore_annotations: bool = False,
    trips: int = 1,
    rules: UserRules = None,
) -> Plan:
    """Chooses how to shard a function's arguments and results, without running it.

    `shardfold.jax.jit(fun, in_shardings=plan.in_shardings, out_shardings=plan.out_shardings)` then follows the plan
    inside the function too. `jax.jit` accepts them as well, but leaves the inside to XLA's propagation.

    Args:
        fun: A function of pytrees of arrays. Bind any static arguments first.
        *args: Arrays or `jax.ShapeDtypeStruct`s. Those that have a `NamedSharding` keep it.
        mesh: A JAX mesh, or its shape. Without one, the shape is chosen too.
        devices: Those to use, if `mesh` does not say. By default `jax.devices()`.
        hardware: As for `shardfold.plan`. By default that of the devices.
        memory: As for `shardfold.plan`.
        donate_argnums: As for `jax.jit`. Donated state comes back sharded as it went in, and is held only once.
        ignore_annotations: As for `shardfold.plan`.
        trips: As for `shardfold.plan`.
        rules: As for `shardfold.plan`.
    """
    where = mesh if isinstance(mesh, jax.sharding.Mesh) else list(devices or jax.devices())
    members = list(where.devices.flat) if isinstance(where, jax.sharding.Mesh) else where
    lowered = jax.jit(fun, donate_argnums=donate_argnums, keep_unused=True).lower(*args)
    result = planning.plan(
        load(lowered),
        hardware or hardware_of(members),
        memory,
        mesh=mesh,
        devices=len(members) if mesh is None else None,
        ignore_annotations=ignore_annotations,
        trips=trips,
        rules=rules,
    )
    replicated = named_sharding(Sharding.empty(result.mesh, 0), where)

    def like(tree: Any, shardings: Sequence[Sharding | None]) -> Any:
        leaves = jax.tree.leaves(tree)
        # Tokens come before the arrays, and a random key has a last dimension that JAX does not show.
        specs = [named_sharding(each, where).spec if each else () for each in shardings[len(shardings) - len(leaves) :]]
        trimmed = [PartitionSpec(*spec[: jax.numpy.ndim(leaf)]) for leaf, spec in zip(leaves, specs)]  # type: ignore[no-untyped-call]
        return jax.tree.unflatten(jax.tree.structure(tree), [NamedSharding(replicated.mesh, spec) for spec in trimmed])

    assert isinstance(replicated.mesh, jax.sharding.Mesh)
    inputs, outputs = like(args, result.argument_shardings), like(lowered.out_info, result.result_shardings)
    return Plan(inputs, outputs, replicated.mesh, result)
