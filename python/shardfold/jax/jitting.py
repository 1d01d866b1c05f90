"""`shardfold.jax.jit`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from shardfold.dialect.bindings import ir
from shardfold.dialect.rules.user import UserRules
from shardfold.jax.hook import marked
from shardfold.jax.rewrites import Rewrite
from shardfold.passes.forms.conversion import export_module
from shardfold.passes.forms.reading import normalize


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    rewrite: str | Callable[[ir.Module], object] = "optimize",
    hardware: Any = None,
    memory: str | float | None = None,
    constraints_as_hints: bool = False,
    trips: int = 1,
    rules: UserRules = None,
    **options: Any,
) -> Any:
    """Like `jax.jit`, but shardfold rewrites each module before XLA compiles it.

    The result is a real `jax.jit` function. Under `jax.grad`, `jax.vmap` or an outer `jax.jit`, the rewrite applies
    to each whole program that the function becomes part of.

    Args:
        fun: The function. Without it, `jit` returns a decorator.
        rewrite: `"optimize"`, `"plan"`, `"propagate"`, or a function that edits an `ir.Module` in the `sdy` form.
        hardware: As for `shardfold.optimize`. By default that of the devices.
        memory: As for `shardfold.optimize`.
        constraints_as_hints: As for `shardfold.optimize`.
        trips: As for `shardfold.optimize`.
        rules: As for `shardfold.propagate`.
        **options: Those of `jax.jit`, such as `in_shardings`, `static_argnames` and `donate_argnums`.

    Raises:
        ShardfoldError: The rewrite is unknown; or, from a call or `.lower()`, it fails on the module.
    """
    edit = functools.partial(_edit, Rewrite(rewrite, rules, hardware, memory, trips, constraints_as_hints))

    def decorate(fun: Callable[..., Any]) -> Any:
        # JAX reads the name and the signature, to resolve static and donated arguments.
        @functools.wraps(fun, updated=())
        def rewritten(*args: Any, **kwargs: Any) -> Any:
            return marked(fun(*args, **kwargs), edit)

        return jax.jit(rewritten, **options)

    return decorate if fun is None else decorate(fun)


def _edit(rewrite: Rewrite, module: ir.Module, devices: Sequence[Any]) -> None:
    normalize(module.operation)
    rewrite.apply(module, devices)
    export_module(module.operation, "xla" if jax.config.jax_use_shardy_partitioner else "gspmd")
