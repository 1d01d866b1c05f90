"""shardfold inside JAX."""

from shardfold.jax.jitting import jit
from shardfold.jax.loading import load_plan
from shardfold.jax.planning import Plan, plan
from shardfold.jax.shardings import named_sharding
from shardfold.jax.together import Program, plan_together

__all__ = ["Plan", "Program", "jit", "load_plan", "named_sharding", "plan", "plan_together"]
