"""Limits on the graph, far above real programs."""

MAX_OPS = 4_000_000
"""Ops after each call has its own copy of its callee, and each consumer its own constants."""

MAX_FUNCTIONS = 200_000
"""Functions after each call has its own copy of its callee."""

MAX_REGION_DEPTH = 100
MAX_DEVICES = 1 << 24
