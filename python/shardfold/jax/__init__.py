"""shardfold inside JAX."""

from shardfold.jax.jitting import jit
from shardfold.jax.shardings import named_sharding

__all__ = ["jit", "named_sharding"]
