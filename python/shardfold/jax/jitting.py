"""`shardfold.jax.jit`."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.jax.following import origins_of, typed_as_planned
from shardfold.jax.hook import marked
from shardfold.jax.loading import PlanOnMesh
from shardfold.jax.replaying import Replay
from shardfold.jax.rewrites import OPTION_NAMES, Rewrite
from shardfold.jax.target import Target, compiled_form
from shardfold.jax.updates import losing_no_updates
from shardfold.passes.forms.conversion import export_module
from shardfold.passes.forms.reading import normalize


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    rewrite: str | Callable[[ir.Module], object] = "optimize",
    plan: PlanOnMesh | None = None,
    through: Callable[..., Any] = jax.jit,
    **options: Any,
) -> Any:
    """Like `jax.jit`, but shardfold rewrites each module before XLA compiles it.

    The result is a real `jax.jit` function. Under `jax.grad`, `jax.vmap` or an outer `jax.jit`, the rewrite applies
    to each whole program that the function becomes part of.

    Args:
        fun: The function. Without it, `jit` returns a decorator.
        rewrite: `"optimize"`, `"plan"`, `"propagate"`, or a function that edits an `ir.Module` in the `sdy` form.
        plan: One from `shardfold.jax.plan` or `load_plan`, to follow with no search. Its donation is the default.
        through: A transformation to use in place of `jax.jit`, such as `flax.nnx.jit`. The result is then its own.
        **options: Those of `shardfold.optimize`, such as `hardware` and `memory`, and those of `jax.jit`, such as
            `in_shardings` and `donate_argnums`. The hardware is by default that of the devices. With the
            `in_shardings` of a `shardfold.jax.plan` for this function, the defaults are the plan's.

    Raises:
        ShardfoldError: The rewrite is unknown; or, from a call or `.lower()`, it fails on the module, or the
            function updates Flax NNX objects in place, which `jax.jit` would forget.
    """
    ours = {name: options.pop(name) for name in OPTION_NAMES.intersection(options)}
    asked = Rewrite(rewrite, ours)
    replay = None if plan is None else Replay(plan)
    if replay and (ours or rewrite != "optimize"):
        raise ShardfoldError(f"plan= leaves nothing to search for, so {next(iter(ours), 'rewrite')}= cannot go with it")

    def decorate(fun: Callable[..., Any]) -> Any:
        origins = origins_of(options.get("in_shardings"), fun) if rewrite in ("optimize", "plan") and not replay else []
        planned = next(filter(None, origins), None)
        # With its arguments and results chosen, what is left of a plan is what `optimize` searches.
        search = Rewrite("optimize", {**planned.options, **ours}) if planned else asked
        edit = replay.edit if replay else functools.partial(_edit, search)
        call = functools.partial(losing_no_updates, fun) if through is jax.jit else fun

        # JAX reads the name and the signature, to resolve static and donated arguments.
        @functools.wraps(fun, updated=())
        def rewritten(*args: Any, **kwargs: Any) -> Any:
            args = typed_as_planned(args, origins) if planned else args
            results = replay.call(call, *args, **kwargs) if replay else call(*args, **kwargs)
            if through is not jax.jit and not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(results)):
                raise ShardfoldError("with through=, the function has to return an array, such as its loss")
            return marked(results, edit)

        return through(rewritten, **(replay.options(options) if replay else options))

    return decorate if fun is None else decorate(fun)


def _edit(rewrite: Rewrite, module: ir.Module, target: Target) -> None:
    normalize(module.operation)
    rewrite.apply(module, target)
    export_module(module.operation, compiled_form())
