"""Fills in the page's template."""

from typing import Any

import jinja2

from shardfold.dialect.axes import Axis
from shardfold.dialect.units import format_bytes
from shardfold.passes.report import wording
from shardfold.passes.report.records import Costs, Placement, axes_text, layout_text

_MOST_FINDINGS = 50
_MOST_ROWS = 500  # browsers lay out large tables slowly; the JSON has every row


def render_page(costs: Costs, baseline: Costs | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    findings, tables = costs.findings[:_MOST_FINDINGS], wording.tables(costs, baseline)
    shown = [each.tensor for each in findings] + [
        row.tensor for table in tables for row in table.rows[:_MOST_ROWS] if row.tensor
    ]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(shown))}
    data = {
        "memory": [
            [step, held, format_bytes(held), wording.origin_text(origin)] for step, held, origin in costs.memory
        ],
        "capacity": costs.hardware.memory if costs.hardware.memory < 1.5 * costs.peak_memory_bytes else None,
        "tensors": list(map(_drawing, numbers)),
    }
    return environment.get_template("report.html").render(
        costs=costs,
        baseline=baseline,
        wording=wording,
        findings=findings,
        tables=tables,
        most_rows=_MOST_ROWS,
        numbers=numbers,
        data=data,
    )


def _drawing(tensor: Placement) -> dict[str, Any]:
    """What the script needs to work out which device holds which shard."""
    names = [axis.name for axis in tensor.mesh.axes]

    def digit(axis: Axis) -> list[int]:
        """The mesh axis, and the stride and size of this part within it."""
        return [names.index(axis.name), axis.whole_size // axis.end, axis.size]

    copies = f"{tensor.copies:,} devices hold each" if tensor.copies > 1 else "no copies"
    manual = f"; the shape is local along {', '.join(tensor.manual_axes)}" if tensor.manual_axes else ""
    return {
        "label": f"{tensor.label}  {tensor.type}  {layout_text(tensor.layout)}",
        "caption": f"Shards of {format_bytes(tensor.local_bytes)}; {copies}{manual}.",
        "mesh": [[axis.name, axis.size] for axis in tensor.mesh.axes],
        "dims": [
            {"size": size, "axes": axes_text(axes), "digits": [digit(axis) for axis in axes if axis.name in names]}
            for size, axes in zip(tensor.shape, tensor.layout)
        ],
    }
