"""`shardfold.partition`."""

import os

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import python_warning
from shardfold.dialect.rules.user import UserRules
from shardfold.passes.cost.hardware import Hardware, find_hardware
from shardfold.passes.graph.ir_editing import verified
from shardfold.passes.pipeline.verbs.partition import partition_module
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook


def partition(
    module: ir.Module,
    *,
    emit: str = "local",
    rules: UserRules = None,
    hardware: str | os.PathLike[str] | Hardware = "ring",
) -> None:
    """Propagates, and rewrites the module in place as the program that each device runs.

    Args:
        module: From any context, in any form.
        emit: `local` for local shapes, StableHLO collectives and nothing of `sdy`; `xla` for the same body in one
            manual computation, under the module's own signature.
        rules: Rules for custom calls and other ops, or a file of them. An op with a rule is run on pieces.
        hardware: A preset or a TOML file, by whose costs each op's strategy is chosen. The default counts bytes and
            FLOPs, and nothing else.

    Raises:
        ShardfoldError: The module or a rule is invalid or unsupported. The module is then as it was.

    Warns:
        ShardfoldWarning: An op cannot be split, and so its operands are gathered.
    """
    partition_module(verified(module), ExtendedRuleBook(rules), find_hardware(hardware), python_warning, emit)
