"""The sharding rule of each op, by family. A rule states facts about an op and makes no decisions."""

# Importing a family registers its rules.
from shardfold.dialect.rules import (  # noqa: F401
    collectives,
    contraction,
    custom_calls,
    elementwise,
    indexing,
    linear_algebra,
    shape,
)
from shardfold.dialect.rules.registry import SHARDY_RULES, OpFacts, RuleFunction, RuleTable, needs_no_rule

__all__ = ["SHARDY_RULES", "OpFacts", "RuleFunction", "RuleTable", "needs_no_rule"]
