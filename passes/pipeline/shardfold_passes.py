"""The `shardfold-` passes: the rewrites, and the last step before XLA."""

from dataclasses import dataclass

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Warn
from shardfold.passes.forms.conversion import export_module
from shardfold.passes.pipeline.declaration import Pass, option
from shardfold.passes.pipeline.planning_passes import Optimize, Plan
from shardfold.passes.pipeline.verbs.propagate import propagate_module
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook


@dataclass(frozen=True)
class Propagate(Pass):
    """Propagates as Shardy's pipeline does, with rules for more ops."""

    name = "shardfold-propagate"
    rules: str = option("", "A file of rules for custom calls and other ops.")

    def run(self, module: ir.Operation, warn: Warn) -> None:
        propagate_module(module, ExtendedRuleBook(self.rules or None), warn)


@dataclass(frozen=True)
class Partition(Pass):
    """Propagates, and then writes the program that each device runs."""

    name = "shardfold-partition"
    emit: str = option("local", "`local` for any back end, or `xla` for the same body in one manual computation.")
    rules: str = option("", "A file of rules for custom calls and other ops.")
    hardware: str = option("ring", "A preset or a TOML file, by whose costs each op's strategy is chosen.")

    def run(self, module: ir.Operation, warn: Warn) -> None:
        # The partitioner and the cost model are slow to import, and most runs need neither.
        from shardfold.passes.cost.hardware import find_hardware
        from shardfold.passes.pipeline.verbs.partition import partition_module

        partition_module(module, ExtendedRuleBook(self.rules or None), find_hardware(self.hardware), warn, self.emit)


@dataclass(frozen=True)
class ExportXla(Pass):
    """Turns op shardings and reshards into constraints, which XLA honours."""

    name = "shardfold-export-xla"

    def run(self, module: ir.Operation, warn: Warn) -> None:
        export_module(module, "xla")


@dataclass(frozen=True)
class ExportGspmd(Pass):
    """Turns all shardings into `mhlo.sharding` attributes, for older XLA."""

    name = "shardfold-export-gspmd"

    def run(self, module: ir.Operation, warn: Warn) -> None:
        export_module(module, "gspmd")


SHARDFOLD_PASSES: tuple[type[Pass], ...] = (
    Propagate,
    Optimize,
    Plan,
    Partition,
    ExportXla,
    ExportGspmd,
)
