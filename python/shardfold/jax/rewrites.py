"""The rewrites that `jit` can apply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardfold.api.propagation import propagate
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.rules.user import UserRules

NAMES = ("propagate",)


@dataclass(frozen=True, eq=False)
class Rewrite:
    """What the user asked for. It is checked when `jit` is called, and applied at each lowering."""

    choice: str | Callable[[ir.Module], object]
    rules: UserRules = None

    def __post_init__(self) -> None:
        if not callable(self.choice) and self.choice not in NAMES:
            names = ", ".join(map(repr, NAMES))
            raise ShardfoldError(f"rewrite={self.choice!r} is unknown; give {names} or a function that edits a module")

    def apply(self, module: ir.Module, devices: Sequence[Any]) -> None:
        """Edits the module in place, from and to the `sdy` form.

        The devices are as many and of the same kind as those that will run it. `jax.export` gives none.
        """
        if callable(self.choice):
            self.choice(module)
        else:
            propagate(module, rules=self.rules)
