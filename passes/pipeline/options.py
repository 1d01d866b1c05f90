"""Turns options given as text into the typed fields of a dataclass, as declared by `option(...)`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from shardfold.dialect.diagnostics import ShardfoldError

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_NUMBERS: Mapping[type, str] = {int: "an integer", float: "a number"}

Declared = TypeVar("Declared")


class Option(NamedTuple):
    field: str
    kind: type  # bool, int, float or str
    default: Any
    help: str
    choices: tuple[str, ...]
    metavar: str  # stands for the value in help

    @property
    def name(self) -> str:
        return self.field.replace("_", "-")

    @property
    def usage(self) -> str:
        return self.name if self.kind is bool else f"{self.name}={self.metavar}"

    @property
    def description(self) -> str:
        default = "true" if self.default is True else self.default
        return f"{self.help} Default: {default}." if default else self.help

    def convert(self, text: str | None) -> bool | float | str:
        """`text` is None for a bare flag."""
        if self.kind is bool:
            value = _BOOLEANS.get((text or "true").lower())
            if value is None:
                raise ShardfoldError(f"option '{self.name}' takes true or false, not '{text}'")
            return value
        if text is None:
            raise ShardfoldError(f"option '{self.name}' needs a value: {self.name}=...")
        if self.kind in _NUMBERS:
            try:
                number: float = self.kind(text)
            except ValueError:
                raise ShardfoldError(f"option '{self.name}' takes {_NUMBERS[self.kind]}, not '{text}'") from None
            return number
        if self.choices and text not in self.choices:
            raise ShardfoldError(f"option '{self.name}' takes one of {', '.join(self.choices)}, not '{text}'")
        return text


def options_of(declaration: type[Any]) -> dict[str, Option]:
    """The declared options, by their names on the command line."""
    options = []
    for field in dataclasses.fields(declaration):
        # A user's annotations may be text, under `from __future__ import annotations`.
        hint = get_type_hints(declaration)[field.name] if isinstance(field.type, str) else field.type
        kind: Any = (get_args(hint) or [hint])[0]  # X, of `X | None`
        choices = tuple(field.metadata.get("choices", ()))
        metavar = field.metadata["metavar"] or "|".join(choices) or ("N" if kind is int else "TEXT")
        options.append(Option(field.name, kind, field.default, field.metadata.get("help", ""), choices, metavar))
    return {option.name: option for option in options}


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name."""
    import difflib  # only a failing run pays for it

    return "".join(f"; did you mean '{close}'?" for close in difflib.get_close_matches(name, list(known), 1, 0.7))


def configure(declaration: type[Declared], given: Mapping[str, str | None], owner: str) -> Declared:
    options = options_of(declaration)
    for name in given:
        if name not in options:
            hint = suggestion(name, options) or f"; its options are: {', '.join(options) or 'none'}"
            raise ShardfoldError(f"{owner} has no option '{name}'{hint}")
    return declaration(**{options[name].field: options[name].convert(text) for name, text in given.items()})
