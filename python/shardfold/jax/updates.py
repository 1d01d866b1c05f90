"""Notices a function that updates its Flax NNX arguments in place, which `jax.jit` would forget in silence."""

import sys
from collections.abc import Callable
from typing import Any

import jax

from shardfold.dialect.diagnostics import ShardfoldError


def losing_no_updates(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the function, and raises if it changed a module or an optimizer and does not return the new values."""
    before = {id(leaf): leaf for leaf in _nnx_arrays((args, kwargs))}
    results = fun(*args, **kwargs)
    kept = {*before, *map(id, jax.tree.leaves(results))}
    if lost := [leaf for leaf in _nnx_arrays((args, kwargs)) if id(leaf) not in kept]:
        raise ShardfoldError(
            f"{getattr(fun, '__name__', 'the function')} updates {len(lost)} variables of its NNX arguments in place,"
            " and jax.jit would drop the new values; give shardfold.jax.jit the argument through=nnx.jit, or return"
            " the updated objects"
        )
    return results


def _nnx_arrays(tree: Any) -> list[Any]:
    nnx = sys.modules.get("flax.nnx")  # no argument can be one of its objects unless the user has imported it
    if nnx is None:
        return []
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, nnx.Pytree))
    leaves = jax.tree.leaves([node for node in nodes if isinstance(node, nnx.Pytree)])
    return [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
