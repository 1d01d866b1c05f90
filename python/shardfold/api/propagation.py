"""`shardfold.propagate`."""

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import python_warning
from shardfold.dialect.rules.user import UserRules
from shardfold.passes.graph.ir_editing import verified
from shardfold.passes.pipeline.verbs.propagate import propagate_module
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook


def propagate(module: ir.Module, rules: UserRules = None) -> None:
    """Extends the module's shardings to all its values, in place. The result is in the `sdy` form: see `export`.

    Args:
        module: From any context. It may carry `sdy`, GSPMD or frontend-attribute annotations.
        rules: Rules for custom calls and other ops, such as `{"my_matmul": "ij, jk -> ik"}`, or a file of them.

    Raises:
        ShardfoldError: The module or a rule is invalid or unsupported. The module is then as it was.

    Warns:
        ShardfoldWarning: An op without a rule stops a sharding.
    """
    propagate_module(verified(module), ExtendedRuleBook(rules), python_warning)
