"""Importing a family adds its steps to the table."""

from benchmarks.generated.steps import arithmetic, control, indexing, movement, reductions
from benchmarks.generated.steps.table import STEPS, take_step

__all__ = ["STEPS", "arithmetic", "control", "indexing", "movement", "reductions", "take_step"]
