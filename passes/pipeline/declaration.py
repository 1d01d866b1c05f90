"""How a pass is declared. Its flag, its options and its help all follow from the one class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Warn


def option(default: Any, help: str, choices: Sequence[str] = (), metavar: str = "") -> Any:
    """A field of a pass. `keep_rules` is spelled `keep-rules` on the command line."""
    return field(default=default, metadata={"help": help, "choices": choices, "metavar": metavar})


@dataclass(frozen=True)
class Pass:
    name: ClassVar[str]

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").partition("\n")[0]

    def run(self, module: ir.Operation, warn: Warn) -> None:
        """Rewrites a verified module in place, or raises `ShardfoldError` and leaves it as it was."""
        raise NotImplementedError
