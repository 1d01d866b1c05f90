"""Minimises a sum of costs on variables and on pairs of them. It knows nothing of tensors or MLIR."""
