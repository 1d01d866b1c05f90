"""Our own strategies, by op family. Importing a family registers it in the table."""

from shardfold.passes.partitioning.strategies import (  # noqa: F401
    contraction,
    indexing,
    reduction,
    shape,
    windows,
)
from shardfold.passes.partitioning.strategies.table import own_strategies

__all__ = ["own_strategies"]
