"""A report as JSON. docs/report.md is the reference; keys are only ever added."""

import math
from typing import Any

from shardfold.dialect.axes import Axes
from shardfold.dialect.sharding import Layout
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.report.comparison import changes
from shardfold.passes.report.records import Assessment, CollectiveGroup, OpOrigin, Remedy, ShardedValue

Json = dict[str, Any]


def json_form(costs: Assessment, baseline: Assessment | None = None) -> Json:
    form = {
        "format_version": 1,
        "hardware": costs.hardware.name,
        "hardware_memory_bytes": round(costs.hardware.memory) if math.isfinite(costs.hardware.memory) else None,
        **_totals(costs),
        "assumed_trips": costs.assumed_trips,
        "unbounded_loops": [_origin(loop) for loop in costs.unbounded_loops],
        "capped_loops": [_origin(loop) for loop in costs.capped_loops],
        "findings": [
            {
                "kind": finding.kind.value,
                "title": finding.title,
                "detail": finding.detail,
                **_origin(finding.origin),
                **_tensor(finding.tensor),
                "count": finding.count_in_program,
                "seconds": _rounded(finding.seconds),
                "exposed_seconds": _rounded(finding.exposed_seconds),
                "sent_bytes": finding.sent_bytes,
                "wasted_memory_bytes": finding.wasted_memory_bytes,
                "remedy": finding.remedy and _remedy(finding.remedy),
            }
            for finding in costs.findings
        ],
        "collectives": [
            {
                **_collective(group),
                "count": group.count_in_program,
                **_price(group.times, group.sent_bytes, group.seconds),
                "exposed_seconds": _rounded(group.exposed_seconds),
            }
            for group in costs.collectives
        ],
        "peak": costs.peak and _origin(costs.peak.origin),
        "tensors_at_peak": [
            {
                **_origin(group.origin),
                **_tensor(group.tensor),
                "copies": group.tensor.copies,
                "count": group.count_in_program,
                "held_bytes": group.held_bytes,
            }
            for group in costs.tensors_at_peak
        ],
    }
    if baseline:
        differing = [
            {**_collective(example), **_price(times, sent, seconds), "exposed_seconds": _rounded(exposed)}
            for example, times, sent, seconds, exposed in changes(costs, baseline)
        ]
        form["against"] = {**_totals(baseline), "changes": differing}
    return form


def _totals(costs: Assessment) -> Json:
    return {
        "mesh": {axis.name: axis.size for axis in costs.mesh.axes},
        "sent_bytes": costs.sent_bytes,
        "flops": costs.flops,
        "peak_memory_bytes": costs.peak_memory_bytes,
        "host_memory_bytes": costs.host_memory_bytes,
        "step_seconds": _rounded(costs.step_seconds),
        "compute_seconds": _rounded(costs.compute_seconds),
        "communication_seconds": _rounded(costs.communication_seconds),
        "exposed_seconds": _rounded(costs.exposed_seconds),
        **({"compiled": _compiled(costs.compiled)} if costs.compiled else {}),
    }


def _compiled(compiled: Compiled) -> Json:
    return {
        "compiler": compiled.compiler,
        **{key: getattr(compiled, key) for key in ("sent_bytes", "flops", "peak_memory_bytes")},
        **{
            key: _rounded(getattr(compiled, key))
            for key in ("step_seconds", "compute_seconds", "communication_seconds")
        },
        "collectives": [
            {
                "kind": each.kind.value,
                "axes": _axes(each.axes),
                "group_size": each.group_size,
                "operand_bytes": each.operand_bytes,
                **_price(each.times, each.sent_bytes, each.seconds),
            }
            for each in compiled.collectives
        ],
    }


def _collective(group: CollectiveGroup) -> Json:
    return {
        "kind": group.kind.value,
        "axes": _axes(group.axes),
        "cause": group.cause.value,
        **_origin(group.origin),
        **_tensor(group.tensor),
        "target_layout": _layout(group.target),
    }


def _remedy(remedy: Remedy) -> Json:
    return {
        "constraint": remedy.constraint,
        **_origin(remedy.origin),
        "type": remedy.type,
        "layout": _layout(remedy.layout),
        "saved_seconds": _rounded(remedy.saved_seconds),
        "saved_memory_bytes": remedy.saved_memory_bytes,
    }


def _price(times: float, sent_bytes: float, seconds: float) -> Json:
    return {"times": times, "sent_bytes": sent_bytes, "seconds": _rounded(seconds)}


def _origin(origin: OpOrigin) -> Json:
    return {
        "op": origin.op,
        "source": origin.source and str(origin.source),
        "other_sources": list(map(str, origin.other_sources)),
    }


def _tensor(tensor: ShardedValue) -> Json:
    return {
        "value": tensor.value,
        "argument": tensor.argument,
        "type": tensor.type,
        "layout": _layout(tensor.layout),
        "manual_axes": list(tensor.manual_axes),
    }


def _layout(layout: Layout) -> list[list[str]]:
    return list(map(_axes, layout))


def _axes(axes: Axes) -> list[str]:
    return [axis.name if axis.is_whole else f"{axis.name}:({axis.pre_size}){axis.size}" for axis in axes]


def _rounded(seconds: float) -> float:
    """The last digits of a sum differ between versions of Python."""
    return float(f"{seconds:.6g}")
