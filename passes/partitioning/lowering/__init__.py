"""From a graph and a plan to a trace."""

from shardfold.passes.partitioning.lowering.walker import lower

__all__ = ["lower"]
