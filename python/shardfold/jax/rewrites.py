"""The rewrites that `jit` can apply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardfold.api.planning import optimize, plan
from shardfold.api.propagation import propagate
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.rules.user import UserRules
from shardfold.jax.devices import hardware_of
from shardfold.passes.cost.hardware import DEFAULT_HARDWARE
from shardfold.passes.planning.setting import Setting

NAMES = ("optimize", "plan", "propagate")


@dataclass(frozen=True, eq=False)
class Rewrite:
    """What the user asked for. It is checked when `jit` is called, and applied at each lowering."""

    choice: str | Callable[[ir.Module], object]
    rules: UserRules
    hardware: Any
    memory: str | float | None
    trips: int
    constraints_as_hints: bool

    def __post_init__(self) -> None:
        if not callable(self.choice) and self.choice not in NAMES:
            names = ", ".join(map(repr, NAMES))
            raise ShardfoldError(f"rewrite={self.choice!r} is unknown; give {names} or a function that edits a module")
        Setting.of(self.hardware or DEFAULT_HARDWARE, self.memory, self.trips, self.rules)

    def apply(self, module: ir.Module, devices: Sequence[Any]) -> None:
        """Edits the module in place, from and to the `sdy` form.

        The devices are as many and of the same kind as those that will run it. `jax.export` gives none.
        """
        hardware, hints = self.hardware or hardware_of(devices), self.constraints_as_hints
        shared: dict[str, Any] = {"trips": self.trips, "rules": self.rules}
        if callable(self.choice):
            self.choice(module)
        elif self.choice == "propagate" or len(devices) == 1:
            propagate(module, rules=self.rules)
        elif self.choice == "plan":
            plan(module, hardware, self.memory, **shared)
        else:
            optimize(module, hardware, self.memory, constraints_as_hints=hints, advice=False, **shared)
