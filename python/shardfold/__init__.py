"""Propagates, explains, optimizes and plans tensor shardings in StableHLO."""
