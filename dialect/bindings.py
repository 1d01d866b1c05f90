"""MLIR's Python bindings as jaxlib ships them. Every use of a private jaxlib name is here."""

from importlib import import_module
from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir._mlir_libs import _chlo, _jax_mlir_ext, _mlirHlo, _stablehlo

__all__ = ["chlo", "ir", "make_context", "passmanager", "sdy", "stablehlo"]

# Not its extension `_sdy`: imported first, that leaves this module half filled, and JAX without `shard_map`.
sdy: Any = import_module("jaxlib.mlir.dialects.sdy")
# Their stubs name modules that do not exist.
stablehlo: Any = _stablehlo
chlo: Any = _chlo


def make_context(*, allow_unregistered_dialects: bool = True) -> ir.Context:
    """A context that knows every dialect that JAX and PyTorch/XLA emit, and takes a vendor's as opaque."""
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context = ir.Context()
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    for dialect in (sdy, stablehlo, chlo):
        dialect.register_dialect(context)
    _mlirHlo.register_mhlo_dialect(context)
    context.allow_unregistered_dialects = allow_unregistered_dialects
    return context


def register_stablehlo_passes() -> None:
    """Makes StableHLO's own passes available to pass managers, beside MLIR's and Shardy's."""
    stablehlo.register_stablehlo_passes()


def load_sharding_dialects(context: ir.Context) -> None:
    """For a context that someone else made, and whose module has had no use for `sdy` so far."""
    sdy.register_dialect(context)


def xla_hlo() -> Any:
    """XLA's own IR, which is slow to import."""
    return import_module("jaxlib._hlo")


def xla_mlir() -> Any:
    """XLA's conversions of modules, likewise."""
    return import_module("jaxlib._jax").mlir


def listed(items: Any) -> list[Any]:
    """The items of one of the bindings' sequences. Iterating would end with a costly exception."""
    return [items[index] for index in range(len(items))]
