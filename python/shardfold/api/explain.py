"""`shardfold.explain`."""

import html
from dataclasses import dataclass
from pathlib import Path

from shardfold.api.loading import copy_of
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, printable
from shardfold.dialect.rules.user import UserRules
from shardfold.passes.explain.explainer import explain_values
from shardfold.passes.explain.file_lines import names_on_line
from shardfold.passes.explain.findings import Account
from shardfold.passes.explain.queries import FILE_LINE, find_values
from shardfold.passes.explain.text import account_text
from shardfold.passes.forms.reading import normalize
from shardfold.passes.graph.composites import open_composites
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.naming import ValueNames
from shardfold.passes.graph.nodes import Graph, Value
from shardfold.passes.graph.program import main_function
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook

_MAX_ACCOUNTS = 6
_MAX_NAMES = 20


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why the values that were asked about have their shardings. Print it, or read `accounts`."""

    accounts: tuple[Account, ...]
    omitted: tuple[str, ...]  # the names of further matches
    full: bool = False

    def __repr__(self) -> str:
        parts = [account_text(account, full=self.full) for account in self.accounts]
        if self.omitted:
            names = ", ".join([*self.omitted[:_MAX_NAMES], *["..."][: len(self.omitted) > _MAX_NAMES]])
            parts.append(f"{len(self.omitted):,} more values match: {printable(names)}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        """For notebooks: each value folds away, and long lines scroll."""
        sections = [
            f"<details open><summary><code>{html.escape(heading)}</code></summary>"
            f'<pre style="white-space: pre; overflow-x: auto">{html.escape(body)}</pre></details>'
            for heading, _, body in (account_text(each, full=self.full).partition("\n") for each in self.accounts)
        ]
        omitted = f"<p>More values match: <code>{html.escape(printable(', '.join(self.omitted)))}</code></p>"
        return "".join(sections) + (omitted if self.omitted else "")


def explain(module: ir.Module, value: str, *, rules: UserRules = None, full: bool = False) -> Explanation:
    """Says how `propagate` arrives at a value's sharding. The module is left as it is.

    Args:
        module: A module before propagation, or anything else that `load` takes.
        value: A value as MLIR prints it (`@main:%12`, `%12#1`, `%arg3`), an argument's name (`params['w']`),
            or a line of the source (`model.py:41`) or of the .mlir file.
        rules: As for `propagate`.
        full: Give every step of a long chain, and every value that matches.

    Raises:
        ShardfoldError: No value matches, or the module cannot be propagated.
    """
    copy = copy_of(module)
    normalize(copy.operation)
    with reading(copy.operation) as graph:
        if not graph.entry_functions():
            main_function(graph)  # which says how to choose one
        open_composites(graph)
        names = ValueNames(graph)
        asked = _values_meant(graph, names, value.strip())
        accounts, omitted = explain_values(
            graph, names, asked, ExtendedRuleBook(rules), None if full else _MAX_ACCOUNTS
        )
    return Explanation(tuple(accounts), tuple(omitted), full)


def _values_meant(graph: Graph, names: ValueNames, query: str) -> list[Value]:
    if values := find_values(graph, names, query):
        return values
    line = FILE_LINE.fullmatch(query)
    assert line is not None  # any other query is answered or refused
    file = Path(line["file"])
    is_source = ".mlir" not in map(str.lower, file.suffixes)
    if file.is_file() and not is_source:
        printed = names_on_line(line["file"], int(line["line"]))
        values = [value for name in printed for value in find_values(graph, names, name)]
    if not values:
        hint = "; source lines need a module printed with debug_info=True" if is_source else ""
        raise ShardfoldError(f"no value is defined at {query}{hint}")
    return values
