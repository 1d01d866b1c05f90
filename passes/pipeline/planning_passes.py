"""The passes that choose shardings by cost. They import the solver only when run, as it is slow to load."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Warn
from shardfold.passes.pipeline.declaration import Pass, option

if TYPE_CHECKING:
    from shardfold.passes.planning.setting import Setting


@dataclass(frozen=True)
class _Search(Pass):
    hardware: str = option("", "A preset such as h100, or a TOML file. The default is tpu-v5p.")
    memory: str = option("", "The most that a device may hold, such as 80GB.")
    trips: int = option(1, "How often a loop runs whose bound is known only at run time.")
    rules: str = option("", "A file of rules for custom calls and other ops.")

    def setting(self) -> "Setting":
        from shardfold.passes.cost.hardware import DEFAULT_HARDWARE
        from shardfold.passes.planning.setting import Setting

        return Setting.of(self.hardware or DEFAULT_HARDWARE, self.memory or None, self.trips, self.rules or None)


@dataclass(frozen=True)
class Optimize(_Search):
    """Chooses by cost the shardings that the annotations leave open, and where to reshard."""

    name = "shardfold-optimize"
    constraints_as_hints: bool = option(False, "Keep only the shardings of inputs and outputs.")

    def run(self, module: ir.Operation, warn: Warn) -> None:
        from shardfold.passes.pipeline.verbs.search import optimize_module

        optimize_module(module, self.setting(), warn, hints=self.constraints_as_hints)


@dataclass(frozen=True)
class Plan(_Search):
    """Chooses by cost every sharding, those of inputs and outputs too."""

    name = "shardfold-plan"
    mesh: str | None = option(None, "Such as data=8,model=4. The default is the module's own.")
    devices: int | None = option(None, "In place of a mesh: choose its shape too.")
    ignore_annotations: bool = option(False, "Plan as if the module had none.")

    def run(self, module: ir.Operation, warn: Warn) -> None:
        from shardfold.passes.pipeline.verbs.search import plan_module

        plan_module(
            module, self.setting(), mesh=self.mesh, devices=self.devices, ignore_annotations=self.ignore_annotations
        )
