"""Edits a module after JAX has lowered it, and before JAX caches or compiles it.

A marker, which is the identity, travels with a function's results through every transformation. Its lowering
emits nothing, and notes the module under construction. JAX reports the end of each lowering to the listeners
of `jax.monitoring`, on the same thread, and ours then makes the edit.

So the edit sees the very module that `jax.jit` compiles, with the shardings of committed inputs, donation, tokens
and callbacks, and dispatch is JAX's own. A detour through `jax.export` has none of these.
"""

# mypy: allow-untyped-calls

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.passes.graph.reader import top_level_ops

Edit = Callable[[ir.Module, Sequence[Any]], None]
"""Takes the module and the devices that it is lowered for."""

_LOWERING_ENDED = "/jax/core/compile/jaxpr_to_mlir_module_duration"


def marked(results: Any, edit: Edit) -> Any:
    """Makes `edit` apply to any module that computes one of the results. Of several edits, the last marked wins."""
    return jax.tree.map(lambda leaf: _marker.bind(leaf, edit=edit) if isinstance(leaf, jax.Array) else leaf, results)


class _Pending(threading.local):
    def __init__(self) -> None:
        # A stack, as a lowering rule may itself compile something.
        self.edits: dict[ir.Module, tuple[Edit, Any]] = {}


_pending = _Pending()
# JAX holds the only strong reference, so this empties when someone clears its listeners.
_listeners: weakref.WeakSet[Callable[..., None]] = weakref.WeakSet()


def _lower_marker(rule_context: Any, operand: Any, *, edit: Edit) -> list[Any]:
    context = rule_context.module_context
    _pending.edits[context.module] = edit, context.backend
    if not _listeners:

        def listener(event: str, duration_secs: float, **details: object) -> None:
            if event == _LOWERING_ENDED:
                _edit_finished_module()

        _listeners.add(listener)
        jax.monitoring.register_event_duration_secs_listener(listener)
    return [operand]


def _edit_finished_module() -> None:
    module = next(reversed(_pending.edits), None)
    # The event also comes for a lowering that failed, or that ran within ours.
    if module is not None and _is_finished(module):
        edit, backend = _pending.edits.pop(module)
        count = ir.IntegerAttr(module.operation.attributes["mhlo.num_partitions"]).value
        with module.context, module.operation.location:
            edit(module, backend.devices()[:count] if backend else [])


def _is_finished(module: ir.Module) -> bool:
    functions = [op for op in top_level_ops(module.operation) if op.name == ops.FUNCTION]
    bodies = [function.regions[0].blocks[0].operations for function in functions if len(function.regions[0].blocks)]
    return all(len(body) and body[len(body) - 1].operation.name == ops.RETURN for body in bodies)


_marker = Primitive("shardfold_rewrite")
_marker.def_impl(lambda operand, edit: operand)
_marker.def_abstract_eval(lambda operand, edit: operand)
ad.deflinear2(_marker, lambda cotangent, _, edit: [_marker.bind(cotangent, edit=edit)])
batching.defvectorized(_marker)
mlir.register_lowering(_marker, _lower_marker, cacheable=False)
