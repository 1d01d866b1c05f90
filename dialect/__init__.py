"""Meshes, shardings and factor rules as immutable values, and their forms in MLIR."""
