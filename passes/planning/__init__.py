"""Chooses shardings by cost: `optimize`, which keeps inputs and outputs, and `plan`, which chooses them too."""
