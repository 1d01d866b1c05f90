"""How `jit` follows a plan with no search.

A file cannot hold the structure of the user's pytrees, so `jax.jit` gets no `in_shardings`. The edit writes them into
the module, and JAX reads them back from the executable, as it does any that XLA chose.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.sharding import NamedSharding

from shardfold.api.plans import record_of
from shardfold.dialect.axes import total_size
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, python_warning
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.jax.loading import PlanOnMesh
from shardfold.jax.shardings import shardings_like
from shardfold.jax.target import Target, back_end_of, compiled_form
from shardfold.passes.pipeline.verbs.follow import AnotherProgram, follow_module


class Replay:
    def __init__(self, plan: PlanOnMesh) -> None:
        self.record = record_of(plan)
        if not isinstance(plan, PlanOnMesh):
            raise ShardfoldError("this plan has no JAX mesh; save it, and read it with shardfold.jax.load_plan")
        self.mesh = plan.mesh

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """For `jax.jit`, to lower the function as it was lowered for the plan."""
        if (tracing := self.record.tracing) is None:
            return given
        donated = {} if "donate_argnames" in given else {"donate_argnums": tracing.donate_argnums}
        return {"keep_unused": True, **donated, **given}

    def call(self, fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Traces the function on the plan's mesh."""
        tracing, layouts = self.record.tracing, [tensor.layout for tensor in self.record.results]
        if self.mesh.explicit_axes:
            # There a sharding is part of the type, and the function may not trace with those that were chosen.
            if tracing and tracing.argument_types:
                args, kwargs = self._moved((args, kwargs), tracing.argument_types, jax.sharding.reshard)
            return self._moved(fun(*args, **kwargs), layouts, jax.sharding.reshard)
        # One constraint tells JAX the devices, in case no argument does.
        first = [
            index for index, tensor in enumerate(self.record.results) if _is_plain(tensor.type, tensor.memory_kind)
        ]
        return self._moved(fun(*args, **kwargs), layouts, jax.lax.with_sharding_constraint, first[:1])

    def _moved(self, tree: Any, layouts: Any, move: Callable[..., Any], only: Iterable[int] | None = None) -> Any:
        """The layouts of any tokens come first. Arrays that do not fit theirs are for `edit` to refuse."""
        leaves, structure = jax.tree.flatten(tree)
        arrays = [index for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | float | int)]
        skipped = len(layouts) - len(arrays)
        for number in () if skipped < 0 else range(len(layouts)) if only is None else only:
            if number >= skipped and _divides(layouts[number], leaf := leaves[index := arrays[number - skipped]]):
                leaves[index] = move(leaf, self._named(layouts[number], leaf))
        return jax.tree.unflatten(structure, leaves)

    def _named(self, layout: Layout, leaf: Any) -> NamedSharding:
        sharding = Sharding.of_layout(self.record.mesh, layout)
        if explicit := self.mesh.explicit_axes:
            sharding = sharding.without(lambda axis: axis.name not in explicit)
        named: NamedSharding = shardings_like(leaf, [(sharding, None)], self.mesh)
        return named

    def edit(self, module: ir.Module, target: Target) -> None:
        try:
            follow_module(module.operation, self.record, python_warning, compiled_form(), keep_boundary=True)
        except AnotherProgram as error:
            tracing, now = self.record.tracing, (jax.__version__, back_end_of(target.platform))
            if tracing is None or (then := (tracing.version, tracing.platform)) == now:
                raise
            lowerings = "it was lowered by JAX {} for {}, and this one by JAX {} for {}".format(*then, *now)
            raise ShardfoldError(f"{error.args[0]}; {lowerings}") from None


def _is_plain(type: str, memory_kind: str | None) -> bool:
    return "token" not in type and memory_kind in (None, "device")


def _divides(layout: Layout, leaf: Any) -> bool:
    shape = jax.numpy.shape(leaf)
    return len(shape) <= len(layout) and all(size % total_size(axes) == 0 for size, axes in zip(shape, layout))
