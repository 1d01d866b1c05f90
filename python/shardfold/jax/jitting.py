"""`shardfold.jax.jit`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from shardfold.dialect.bindings import ir
from shardfold.dialect.rules.user import UserRules
from shardfold.jax.hook import marked
from shardfold.jax.rewrites import Rewrite
from shardfold.passes.frontends import normalize
from shardfold.passes.propagate import export_module


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    rewrite: str | Callable[[ir.Module], object] = "propagate",
    rules: UserRules = None,
    **options: Any,
) -> Any:
    """Like `jax.jit`, but shardfold rewrites each module before XLA compiles it.

    The result is a real `jax.jit` function. Under `jax.grad`, `jax.vmap` or an outer `jax.jit`, the rewrite applies
    to each whole program that the function becomes part of.

    Args:
        fun: The function. Without it, `jit` returns a decorator.
        rewrite: `"propagate"`, or a function that edits an `ir.Module` in place, in the `sdy` form.
        rules: As for `shardfold.propagate`.
        **options: Those of `jax.jit`, such as `in_shardings`, `static_argnames` and `donate_argnums`.

    Raises:
        ShardfoldError: The rewrite is unknown; or, from a call or `.lower()`, it fails on the module.
    """
    edit = functools.partial(_edit, Rewrite(rewrite, rules))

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
