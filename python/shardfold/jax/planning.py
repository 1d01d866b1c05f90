"""`shardfold.jax.plan`."""

# mypy: allow-untyped-calls

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding

from shardfold.api import planning
from shardfold.api.loading import load
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh as OurMesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.jax.devices import hardware_of
from shardfold.jax.following import Origin, note_origin
from shardfold.jax.loading import PlanOnMesh
from shardfold.jax.rewrites import SHARED_NAMES
from shardfold.jax.shardings import mesh_in_context, named_sharding, shardings_like
from shardfold.jax.target import Target, platform_of
from shardfold.passes.graph.lifetime import rewriting
from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.planning.meshes import check_device_count, parse_mesh
from shardfold.passes.planning.saved.records import PlanRecord, Tracing


@dataclass(frozen=True, repr=False)
class Plan(PlanOnMesh):
    """Shardings for `jit` and `jax.device_put`. Printed, it is the summary that the command shows."""

    in_shardings: tuple[Any, ...]  # a pytree of NamedSharding per argument
    out_shardings: Any
    mesh: Mesh | AbstractMesh  # abstract if its devices are not at hand
    result: planning.Result
    _tracing: Tracing

    @functools.cached_property
    def record(self) -> PlanRecord:
        return replace(self.result.record, tracing=self._tracing)

    def __repr__(self) -> str:
        return repr(self.result)


def plan(
    fun: Callable[..., Any],
    *args: Any,
    mesh: Mesh | AbstractMesh | Mapping[str, int] | None = None,
    devices: Sequence[Any] | int | None = None,
    donate_argnums: int | Sequence[int] = (),
    **options: Any,
) -> Plan:
    """Chooses how to shard a function's arguments and results, without running it and with no need of the devices.

    `shardfold.jax.jit(fun, plan=plan)` then follows the plan inside the function too. `jax.jit` with its
    `in_shardings` and `out_shardings` leaves the inside to XLA's propagation, or to the types of Explicit axes.

    Args:
        fun: A function of pytrees of arrays. Bind any static arguments first.
        *args: Arrays or `jax.ShapeDtypeStruct`s. Those that have a `NamedSharding` keep it, and its memory kind.
        mesh: A JAX mesh, an `AbstractMesh` or a shape. By default that of `jax.set_mesh`; else the shape is chosen too.
        devices: Those to use, or their number, if `mesh` does not say. By default `jax.devices()`.
        donate_argnums: As for `jax.jit`. Donated state comes back sharded as it went in, and is held only once.
        **options: The rest of `shardfold.plan`'s. The hardware is by default that of the devices.
    """
    venue = Venue(mesh, devices, options)
    lowering = venue.lower(fun, args, donate_argnums)
    return venue.plan(lowering, planning.plan_with(lowering.module, venue.options))


class Lowering(NamedTuple):
    fun: Callable[..., Any]
    args: tuple[Any, ...]
    donate_argnums: tuple[int, ...]
    argument_types: Sequence[Any]
    results: Any  # their shapes
    module: ir.Module

    @property
    def token_count(self) -> int:
        main: Any = ir.SymbolTable(self.module.operation)["main"]
        return len(main.attributes["function_type"].value.inputs) - len(self.argument_types)


class Venue:
    """The mesh, devices and hardware that a plan is for."""

    def __init__(self, mesh: Any, devices: Sequence[Any] | int | None, options: Mapping[str, Any]) -> None:
        chosen = PlanOptions(**options)
        self.mesh = mesh = mesh_in_context() if mesh is None and devices is None else mesh
        count = _device_count(mesh, devices)
        self.members = _devices_at_hand(mesh, devices, count)
        if self.members:
            hardware = hardware_of(self.members, chosen.hardware)
        else:
            # A pod of CPUs is not what someone with a laptop means.
            local = jax.default_backend()
            platform = {"cpu": "tpu", "gpu": "cuda"}.get(local, local)
            hardware = Target(count, platform, jax.devices(), mesh).hardware(chosen.hardware)
        self.back_end = self.members[0].platform if self.members else hardware.back_end
        self.platforms = None if self.members else (platform_of(hardware),)
        sizes = mesh.shape if isinstance(mesh, Mesh | AbstractMesh) else mesh
        self.options = replace(chosen, hardware=hardware, mesh=sizes, devices=None if mesh else count)

    def lower(self, fun: Callable[..., Any], args: tuple[Any, ...], donate_argnums: int | Sequence[int]) -> Lowering:
        with _tracing_on(self.mesh, args):
            traced = jax.jit(fun, donate_argnums=donate_argnums, keep_unused=True).trace(*args)
            lowered = traced.lower(lowering_platforms=self.platforms)
        _open_inferred_shardings(module := load(lowered), args)
        donated = (donate_argnums,) if isinstance(donate_argnums, int) else tuple(donate_argnums)
        return Lowering(fun, args, donated, traced.jaxpr.in_avals, lowered.out_info, module)

    def plan(self, lowering: Lowering, result: planning.Result) -> Plan:
        mesh, types = self.mesh, lowering.argument_types
        if not isinstance(mesh, Mesh | AbstractMesh):
            mesh = _abstract_mesh({axis.name: axis.size for axis in result.mesh.axes})
            mesh = named_sharding(Sharding.empty(result.mesh, 0), self.members).mesh if self.members else mesh
        main = ir.SymbolTable(result.module.operation)["main"].attributes
        inputs = shardings_like(lowering.args, _placed(result.argument_shardings, main.get("arg_attrs")), mesh)
        outputs = shardings_like(lowering.results, _placed(result.result_shardings, main.get("res_attrs")), mesh)
        followed = {name: getattr(self.options, name) for name in SHARED_NAMES}
        followed["constraints_as_hints"] = self.options.ignore_annotations
        for sharding, aval in zip(jax.tree.leaves(inputs), types):
            note_origin(sharding, Origin(lowering.fun, followed, aval.sharding.spec))
        layouts = tuple(_type_layout(aval, result.mesh) for aval in types if mesh.explicit_axes)
        tracing = Tracing(jax.__version__, self.back_end, lowering.donate_argnums, tuple(mesh.explicit_axes), layouts)
        return Plan(inputs, outputs, mesh, result, tracing)


def _device_count(mesh: Any, devices: Sequence[Any] | int | None) -> int:
    if mesh is None:
        count = len(devices) if isinstance(devices, Sequence) else jax.device_count() if devices is None else devices
        check_device_count(count, "the number of devices")
        return count
    count = parse_mesh(getattr(mesh, "shape", mesh)).device_count
    if isinstance(devices, int) and devices != count:
        raise ShardfoldError(f"the mesh has {count} devices, and not {devices}")
    return count


def _devices_at_hand(mesh: Any, devices: Sequence[Any] | int | None, count: int) -> list[Any]:
    """None for an abstract mesh, or if JAX has too few."""
    if isinstance(mesh, Mesh | AbstractMesh):
        return list(mesh.devices.flat) if isinstance(mesh, Mesh) else []
    if devices is None or isinstance(devices, int):
        return jax.devices()[:count] if count <= jax.device_count() else []
    if len(devices) < count:
        raise ShardfoldError(f"the mesh needs {count} devices, and {len(devices)} were given")
    return list(devices)[:count]


def _abstract_mesh(shape: Mapping[str, int]) -> AbstractMesh:
    return AbstractMesh(tuple(shape.values()), tuple(shape), axis_types=(AxisType.Auto,) * len(shape))


@contextmanager
def _tracing_on(mesh: Any, args: Any) -> Iterator[None]:
    """Lets the function name the mesh's axes. Arguments that lie on another mesh are traced as they are."""
    if isinstance(mesh, Mapping):
        mesh = _abstract_mesh(mesh)
    shardings = [getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(args)]
    own = {sharding.mesh.abstract_mesh for sharding in shardings if isinstance(sharding, NamedSharding)}
    if isinstance(mesh, Mesh | AbstractMesh) and own <= {mesh.abstract_mesh}:
        with jax.set_mesh(mesh if isinstance(mesh, Mesh) else None), jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            yield
    else:
        yield


def _open_inferred_shardings(module: ir.Module, args: Any) -> None:
    """On Explicit axes JAX annotates every argument and result with its type, where the user asked for nothing."""
    leaves = jax.tree.leaves(args)
    with rewriting(module.operation) as graph:
        (main,) = graph.entry_functions()
        arguments = zip(main.body.arguments[len(main.body.arguments) - len(leaves) :], leaves)
        unplaced = [
            value for value, leaf in arguments if not isinstance(getattr(leaf, "sharding", None), NamedSharding)
        ]
        for value in (*unplaced, *main.results):
            if value.sharding and value.sharding.mesh.axes and value.type.rank:
                value.sharding = Sharding.empty(value.sharding.mesh, value.type.rank)


def _placed(shardings: Sequence[Sharding | None], attributes: Any) -> list[tuple[Sharding | None, str | None]]:
    """`shardings` and `attributes` are those of main's arguments or results."""
    kinds = [each["mhlo.memory_kind"].value if "mhlo.memory_kind" in each else None for each in attributes or ()]
    return list(itertools.zip_longest(shardings, kinds))


def _type_layout(aval: Any, mesh: OurMesh) -> Layout:
    dims = [dim if isinstance(dim, tuple) else (dim,) for dim in aval.sharding.spec]
    return tuple(tuple(filter(None, map(mesh.axis, filter(None, dim)))) for dim in dims)
