"""What a search is told, apart from the module."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.rules.user import UserRules
from shardfold.passes.cost.hardware import Hardware, find_hardware, parse_bytes
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook

Progress = Callable[[str], object]


def no_progress(message: str) -> None:
    """A `Progress` that shows nothing."""


@dataclass(frozen=True)
class Setting:
    hardware: Hardware
    memory: float | None  # the user's limit
    assumed_trips: int
    rules: ExtendedRuleBook
    progress: Progress = no_progress

    @property
    def memory_limit(self) -> float:
        return self.memory or self.hardware.memory

    @classmethod
    def of(
        cls,
        hardware: str | os.PathLike[str] | Hardware,
        memory: str | float | None = None,
        trips: int = 1,
        rules: UserRules = None,
    ) -> "Setting":
        """Checks and converts the options as users give them."""
        if not isinstance(trips, int) or not 1 <= trips <= 1 << 40:
            raise ShardfoldError(f"trips is {trips!r}, but must be a positive whole number")
        limit = None if memory is None else parse_bytes(memory)
        return cls(find_hardware(hardware), limit, trips, ExtendedRuleBook(rules))
