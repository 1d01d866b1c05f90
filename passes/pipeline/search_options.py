"""The options of `optimize` and `plan`. The passes, the commands, the API and `shardfold.jax` all derive theirs here.

A field's first type is the one that a command line gives.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Self, Union

from shardfold.dialect.rules.user import UserRules
from shardfold.passes.pipeline.declaration import option

if TYPE_CHECKING:
    from shardfold.passes.cost.hardware import Hardware
    from shardfold.passes.planning.setting import Setting


@dataclass(frozen=True)
class SearchOptions:
    hardware: Union[str, os.PathLike[str], "Hardware", None] = option(
        None, "A preset such as h100, or a TOML file. The default is tpu-v5p.", metavar="NAME|FILE.toml"
    )
    memory: str | float | None = option(
        None, "The most that a device may hold, such as 80GB. The default is all that it has.", metavar="BYTES"
    )
    _: KW_ONLY
    topology: str | Sequence[int] | None = option(
        None, "The chips of one slice of TPUs. The default is the most compact shape.", metavar="4x4x8"
    )
    slices: int | None = option(None, "How many slices of TPUs, or nodes of GPUs. The default is as few as can be.")
    trips: int = option(1, "How often a loop runs whose bound is known only at run time.")
    rules: str | UserRules = option(None, "Rules for custom calls and other ops, as for propagate.", metavar="FILE")
    compile: bool = option(False, "Compile for that hardware, and keep the rewrite only if it fits and wins there.")

    def alternatives(self) -> list[Self]:
        """These options, once for each cluster that they name."""
        return [self]

    def setting(self) -> "Setting":
        """Checks and converts them. The cost model is imported only now, as it is slow to load."""
        from shardfold.passes.cost.hardware import DEFAULT_HARDWARE, find_hardware
        from shardfold.passes.planning.setting import Setting

        hardware = find_hardware(self.hardware or DEFAULT_HARDWARE, self.topology, self.slices)
        return Setting.of(hardware, self.memory, self.trips, self.rules or None)


@dataclass(frozen=True, kw_only=True)
class OptimizeOptions(SearchOptions):
    constraints_as_hints: bool = option(False, "Keep only the shardings of inputs and outputs.")
    only_advice: bool = option(False, "Add just the few constraints that bring most of the gain, not the whole plan.")


@dataclass(frozen=True, kw_only=True)
class AdvisedOptions(OptimizeOptions):
    """For the interfaces that show a summary."""

    advice: bool = option(True, "Find the few constraints that bring most of the gain, and yours that cost time.")


@dataclass(frozen=True, kw_only=True)
class PlanOptions(SearchOptions):
    mesh: str | Mapping[str, int] | None = option(
        None, "The mesh to plan for. The default is the module's own.", metavar="data=8,model=4"
    )
    devices: str | int | Sequence[int] | None = option(
        None,
        "In place of a mesh: choose its shape too. Of several counts, or of several chips as the hardware, it takes"
        " the fewest that fit.",
        metavar="N[,N...]",
    )
    ignore_annotations: bool = option(False, "Plan as if the module had none.")

    def alternatives(self) -> list[Self]:
        counts = [int(n) if isinstance(n, str) and re.fullmatch("[0-9]{1,12}", n) else n for n in _listed(self.devices)]
        is_file = isinstance(self.hardware, str) and os.path.isfile(self.hardware)  # noqa: PTH113  (never raises)
        chips = [self.hardware] if is_file else _listed(self.hardware)
        return [replace(self, hardware=chip, devices=count) for chip in chips for count in counts]


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [each.strip() for each in value.split(",")]
    return list(value) if isinstance(value, list | tuple | range) and value else [value]
