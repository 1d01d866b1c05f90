"""The rewrites that `jit` can apply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from shardfold.api.planning import optimize_with, plan_with
from shardfold.api.propagation import propagate
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.jax.target import Target
from shardfold.passes.pipeline.search_options import OptimizeOptions, PlanOptions, SearchOptions

NAMES = ("optimize", "plan", "propagate")
OPTION_NAMES = frozenset(field.name for field in fields(OptimizeOptions))
SHARED_NAMES = frozenset(field.name for field in fields(SearchOptions))


@dataclass(frozen=True, eq=False)
class Rewrite:
    """What the user asked for. It is checked when `jit` is called, and applied at each lowering."""

    choice: str | Callable[[ir.Module], object]
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not callable(self.choice) and self.choice not in NAMES:
            names = ", ".join(map(repr, NAMES))
            raise ShardfoldError(f"rewrite={self.choice!r} is unknown; give {names} or a function that edits a module")
        for name, value in self.options.items():
            if self.choice == "plan" and value and name not in SHARED_NAMES:
                raise ShardfoldError(f"{name}= is an option of rewrite='optimize', and not of rewrite='plan'")
        options = OptimizeOptions(**self.options)
        # A topology can be judged only once the chip is known.
        (options if options.hardware else replace(options, topology=None)).setting()

    def apply(self, module: ir.Module, target: Target) -> None:
        """Edits the module in place, from and to the `sdy` form."""
        if callable(self.choice):
            self.choice(module)
        elif self.choice == "propagate" or (target.device_count == 1 and not self.options.get("memory")):
            propagate(module, rules=self.options.get("rules"))
        else:
            options = {**self.options, "hardware": target.hardware(self.options.get("hardware"))}
            if self.choice == "plan":
                plan_with(module, PlanOptions(**{name: options[name] for name in SHARED_NAMES & set(options)}))
            else:
                optimize_with(module, OptimizeOptions(**options))
