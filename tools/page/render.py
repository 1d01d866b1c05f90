"""Fills in the page's template."""

import re
from collections.abc import Sequence
from typing import Any

import jinja2

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.units import format_bytes
from shardfold.passes.report import wording
from shardfold.passes.report.records import Assessment, ShardedValue, axes_text, layout_text
from shardfold.tools.budgets import Budget

_MOST_FINDINGS = 50
_MOST_ROWS = 500  # browsers lay out large tables slowly; the JSON has every row
_BREAK = re.compile(r"(?<=[/*\]])(?=[^\s,])")  # where a long path, layout or name may wrap, besides at spaces


def render_page(costs: Assessment, baseline: Assessment | None, budgets: Sequence[Budget] = ()) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["pieces"] = _BREAK.split
    findings, tables = costs.findings[:_MOST_FINDINGS], wording.tables(costs, baseline)
    shown = [each.tensor for each in findings] + [
        row.tensor for table in tables for row in table.rows[:_MOST_ROWS] if row.tensor
    ]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(shown))}
    data = {
        "memory": [
            [step, held, format_bytes(held), wording.origin_text(origin)] for step, held, origin in costs.memory
        ],
        "timeline": [
            {
                "start": each.start_seconds,
                "seconds": each.seconds,
                "exposed": each.exposed_seconds,
                "isCollective": each.collective is not None,
                "text": wording.stretch_text(each),
            }
            for each in costs.timeline
        ],
        "step": costs.step_seconds,
        "limits": _memory_limits(costs, budgets),
        "tensors": list(map(_drawing, numbers)),
    }
    return environment.get_template("report.html").render(
        costs=costs,
        baseline=baseline,
        budgets=budgets,
        wording=wording,
        findings=findings,
        tables=tables,
        most_rows=_MOST_ROWS,
        numbers=numbers,
        data=data,
    )


def _memory_limits(costs: Assessment, budgets: Sequence[Budget]) -> list[dict[str, Any]]:
    """Those near enough to the peak to leave the curve its room."""
    limits = [("capacity", "device memory", costs.hardware.memory)]
    limits += [("budget", each.option, each.limit) for each in budgets if each.option == "--memory"]
    return [
        {"kind": kind, "label": f"{name} {format_bytes(limit)}", "bytes": limit}
        for kind, name, limit in limits
        if limit < 1.5 * costs.peak_memory_bytes
    ]


def _drawing(tensor: ShardedValue) -> dict[str, Any]:
    """What the script needs to work out which device holds which shard."""
    mesh = [axis for axis in tensor.mesh.axes if axis.size > 1]
    names = [axis.name for axis in mesh]

    def digit(axis: Axis) -> list[int]:
        """The mesh axis, and the stride and size of this part within it."""
        return [names.index(axis.name), axis.whole_size // axis.end, axis.size]

    def cut(name: str, axes: Axes) -> dict[str, Any]:
        return {"name": f"{name} {axes_text(axes)}", "digits": [digit(axis) for axis in axes if axis.name in names]}

    manual = tuple(axis for axis in mesh if axis.name in tensor.manual_axes)
    copies = f"{tensor.copies:,} devices hold each" if tensor.copies > 1 else "no copies"
    local = f" In a shard_map: each device along {axes_text(manual)} has a value of its own." if manual else ""
    return {
        "label": f"{tensor.label}  {tensor.type}  {layout_text(tensor.layout)}",
        "caption": f"Shards of {format_bytes(tensor.local_bytes)}; {copies}.{local}",
        "mesh": [[axis.name, axis.size] for axis in mesh],
        "manual": cut("local to", manual),
        "dims": [
            {"size": size, **cut(f"dim {dim} by", axes)}
            for dim, (size, axes) in enumerate(zip(tensor.shape, tensor.layout))
        ],
    }
