"""Users' own rules, from a mapping or from a file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from shardfold.dialect.diagnostics import Place, ShardfoldError
from shardfold.dialect.rules.notation import parse_rule
from shardfold.dialect.rules.registry import RuleFunction, RuleTable

UserRules = Mapping[str, str] | str | os.PathLike[str] | None
"""Rules by custom-call target or op name, or the path of a file with a `NAME: RULE` on each line."""

_Entry = tuple[str, str, Place | None]


def user_rule_table(rules: UserRules) -> RuleTable:
    entries: list[_Entry]
    if isinstance(rules, str | os.PathLike):
        entries = _read_entries(os.fspath(rules))
    elif isinstance(rules, Mapping) and all(isinstance(part, str) for entry in rules.items() for part in entry):
        entries = [(name, text, None) for name, text in rules.items()]
    elif rules is None:
        entries = []
    else:
        raise ShardfoldError("rules must be a path, or a mapping of strings such as {'my_call': 'ij -> ij'}")
    table: dict[str, RuleFunction] = {}
    for name, text, place in entries:
        target = "@" + name.removeprefix("@")
        if target in table:
            raise ShardfoldError(f"there are two rules for '{name}'", place)
        try:
            # Targets may have dots too, so a bare name stands for both the call and the op.
            table[name] = table[target] = parse_rule(text)
        except ShardfoldError as error:
            raise ShardfoldError(f"in the rule for '{name}': {error.args[0]}", place) from None
    return table


def _read_entries(path: str) -> list[_Entry]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise ShardfoldError(f"cannot read the rules in '{path}': {getattr(error, 'strerror', error)}") from None
    entries: list[_Entry] = []
    for number, line in enumerate(text.splitlines(), 1):
        place = Place(path, number, 1)
        if content := line.partition("#")[0].strip():
            entry = re.fullmatch(r"(\S+)\s*:([^:]*)", content)
            if entry is None:
                raise ShardfoldError("expected 'NAME: RULE', as in 'my_matmul: ij, jk -> ik'", place)
            entries.append((entry[1], entry[2], place))
    return entries
