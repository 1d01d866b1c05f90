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
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.jax.target import Target
from shardfold.passes.graph.reader import top_level_ops

Edit = Callable[[ir.Module, Target], None]

_LOWERING_ENDED = "/jax/core/compile/jaxpr_to_mlir_module_duration"


def marked(results: Any, edit: Edit) -> Any:
    """Makes `edit` apply to any module that computes one of the results. Of several edits, the last marked wins."""
    return jax.tree.map(lambda leaf: _marker.bind(leaf, edit=edit) if isinstance(leaf, jax.Array) else leaf, results)


class _Pending(threading.local):
    def __init__(self) -> None:
        # Several, as a lowering rule may itself compile something. A module that is never finished just dies.
        self.edits: weakref.WeakKeyDictionary[ir.Module, tuple[Edit, Target]] = weakref.WeakKeyDictionary()
        self.event_count = 0


_pending = _Pending()
# JAX holds the only strong reference, so this empties when someone clears its listeners.
_listeners: weakref.WeakSet[Callable[..., None]] = weakref.WeakSet()


def _lower_marker(rule_context: Any, operand: Any, *, edit: Edit) -> list[Any]:
    context = rule_context.module_context
    if context.module not in _pending.edits:
        _listen()
    count = ir.IntegerAttr(context.module.operation.attributes["mhlo.num_partitions"]).value
    devices = context.backend.devices() if context.backend else []
    mesh = getattr(context.axis_context, "abstract_mesh", None)
    _pending.edits[context.module] = edit, Target(count, context.platforms[0], devices, mesh)
    return [operand]


def _listen() -> None:
    """Makes sure that the event will arrive, by lowering an empty function. Nothing else could notice its absence."""
    if not _listeners:

        def listener(event: str, duration_secs: float, **details: object) -> None:
            if event == _LOWERING_ENDED:
                _pending.event_count += 1
                _edit_finished_modules()

        _listeners.add(listener)
        jax.monitoring.register_event_duration_secs_listener(listener)

    def shardfold_probe() -> None:
        """A new function each time, which JAX cannot have cached."""

    count = _pending.event_count
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        jax.jit(shardfold_probe).lower()
    if _pending.event_count == count:
        raise ShardfoldError(
            f"JAX {jax.__version__} does not report the end of a lowering ({_LOWERING_ENDED}), so the program cannot"
            " be rewritten; use a version of JAX that shardfold supports, or jax.jit"
        )


def _edit_finished_modules() -> None:
    # The event also comes for a lowering that failed, or that ran within ours.
    for module in [module for module in _pending.edits if _is_finished(module)]:
        edit, target = _pending.edits.pop(module)
        with module.context, module.operation.location:
            edit(module, target)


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
