"""A report as plain text, which is safe to show in a terminal."""

import textwrap
from collections.abc import Callable, Iterator

from shardfold.dialect.diagnostics import printable
from shardfold.passes.report import wording
from shardfold.passes.report.records import Assessment

Style = Callable[[str, str], str]
"""Decorates a text, given its role: `heading`, `title`, `notice` or `aside`."""

_WIDTH = 100
_TABLE_WIDTH = 120
DEFAULT_TOP = 8


def report_text(
    costs: Assessment, baseline: Assessment | None, top: int = DEFAULT_TOP, style: Style | None = None
) -> str:
    """`top` is the number of findings, and of rows in each table."""
    lines = [*_summary(costs, baseline), *_findings(costs, top)]
    for table in wording.tables(costs, baseline):
        lines += _table(table, top)
    if costs.compiled and costs.compiled.collectives:
        lines += _table(wording.compiled_table(costs.compiled), top)
    return "\n".join(style(role, printable(line)) if style and role else printable(line) for role, line in lines)


_Lines = Iterator[tuple[str, str]]  # each with its role, if it has one


def _summary(costs: Assessment, baseline: Assessment | None) -> _Lines:
    yield "heading", wording.heading(costs)
    for label, text, remark, _ in wording.totals(costs, baseline):
        yield "", f"  {label:<18} {text:>11}   {remark}".rstrip()
    for notice in wording.notices(costs, baseline):
        yield "notice", f"note: {notice}"


def _findings(costs: Assessment, top: int) -> _Lines:
    yield "", ""
    yield "heading", _counting("Findings", len(costs.findings), top) if costs.findings else "No findings"
    for number, finding in enumerate(costs.findings[:top], 1):
        yield "", ""
        yield "title", f"{number:>3}. {finding.title} [{finding.kind}]"
        yield "", f"     at {wording.finding_place(finding)}"
        if price := wording.finding_price(finding, costs):
            yield "", f"     costs {price}"
        yield from _paragraph(finding.detail)
        if finding.remedy:
            yield from _paragraph(wording.remedy_text(finding.remedy))
            yield "", f"       {finding.remedy.constraint}"
        yield "aside", f"     {wording.explain_command(finding, costs)}"


def _paragraph(text: str) -> _Lines:
    for line in textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False):
        yield "", f"     {line}"


def _table(table: wording.Table, top: int) -> _Lines:
    """If it is too wide, each row's place in the program goes on a line of its own."""
    rows = [table.header, *(tuple(printable(str(cell)) for cell in row.cells) for row in table.rows[:top])]
    widths = [max(map(len, column)) for column in zip(*rows)]
    is_figure = [isinstance(cell, wording.Figure) for cell in table.rows[0].cells]
    split = len(widths) - 2 if sum(widths) + 2 * len(widths) > _TABLE_WIDTH else len(widths)
    indent = " " * sum(width + 2 for width, figure in zip(widths, is_figure) if figure)
    yield "", ""
    yield "heading", _counting(table.title, len(table.rows), top)
    for row in rows:
        cells = [cell.rjust(w) if figure else cell.ljust(w) for cell, w, figure in zip(row[:split], widths, is_figure)]
        yield "aside" if row is table.header else "", f"  {'  '.join(cells)}".rstrip()
        if row[split:] and row is not table.header:
            yield "aside", f"  {indent}{', '.join(filter(None, row[split:]))}"


def _counting(title: str, count: int, top: int) -> str:
    return f"{title} (the first {top} of {count:,})" if count > top else title
