"""A report as an HTML fragment without scripts or styles, which takes on the look of its notebook."""

from collections.abc import Iterable
from html import escape

from shardfold.passes.report import wording
from shardfold.passes.report.records import Assessment

_MOST_ROWS = 20


def notebook_html(costs: Assessment, baseline: Assessment | None) -> str:
    totals = [(total.label, total.text, total.remark) for total in wording.totals(costs, baseline)]
    parts = [_tag("h4", wording.heading(costs)), _table(totals)]
    parts += [_tag("p", f"Note: {notice}") for notice in wording.notices(costs, baseline)]
    parts += [_tag("h4", "Findings" if costs.findings else "No findings"), "<ol>"]
    for finding in costs.findings[:_MOST_ROWS]:
        lines = [
            _tag("b", finding.title),
            _tag("i", "; ".join(filter(None, (wording.finding_place(finding), wording.finding_price(finding, costs))))),
            escape(finding.detail),
        ]
        if finding.remedy:
            lines += [escape(wording.remedy_text(finding.remedy)), _tag("code", finding.remedy.constraint)]
        lines.append(_tag("code", wording.explain_command(finding, costs)))
        parts.append(f"<li>{'<br>'.join(lines)}</li>")
    parts.append("</ol>")
    for title, header, rows, _ in wording.tables(costs, baseline):
        summary = _tag("summary", f"{title} ({min(len(rows), _MOST_ROWS)} of {len(rows):,})")
        parts.append(f"<details>{summary}{_table([row.cells for row in rows[:_MOST_ROWS]], header)}</details>")
    # The classes keep MathJax from reading dollar signs in names as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(rows: Iterable[Iterable[object]], header: Iterable[str] = ()) -> str:
    lines = [[_tag("th", cell) for cell in header], *([_tag("td", cell) for cell in row] for row in rows)]
    return f"<table>{''.join('<tr>' + ''.join(cells) + '</tr>' for cells in lines if cells)}</table>"


def _tag(name: str, content: object) -> str:
    return f"<{name}>{escape(str(content))}</{name}>"
