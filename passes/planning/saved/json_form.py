"""The plan file, which docs/plans.md describes. Every later release has to read each version that was ever written."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardfold.dialect.axes import Axes, Axis
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.planning.meshes import parse_mesh
from shardfold.passes.planning.saved.records import Boundary, Decision, Move, PlanRecord, Promise, Tracing

FORMAT, VERSION = "shardfold plan", 1
_ONE_PER_LINE = ("arguments", "results", "ops", "modelled")


def plan_text(plan: PlanRecord) -> str:
    """Each argument, result and op is on a line of its own, so that a diff shows which changed."""
    document = _document(plan)
    document["checksum"] = _checksum(document)

    def spelled(key: str, value: Any) -> str:
        if key not in _ONE_PER_LINE or not value:
            return json.dumps(value)
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f'    "{name}": {json.dumps(each)}' for name, each in value.items()) + "\n  }"
        return "[\n" + ",\n".join(f"    {json.dumps(each)}" for each in value) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {spelled(key, value)}' for key, value in document.items()) + "\n}\n"


def read_plan(path: str | os.PathLike[str]) -> PlanRecord:
    name = f"the plan file '{os.fspath(path)}'"
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ShardfoldError(f"cannot read {name}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ShardfoldError(f"{name} is damaged, or is no JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ShardfoldError(f'{name} is no plan: it lacks "format": "{FORMAT}"')
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise ShardfoldError(
            f"{name} has version {version}, and this shardfold reads up to {VERSION}; upgrade shardfold"
        )
    if document.pop("checksum", None) != _checksum(document):
        raise ShardfoldError(
            f"{name} is damaged or was edited: it does not match its checksum; restore it, or plan again"
        )
    try:
        return _Reader(parse_mesh(dict(document["mesh"]))).plan(document)
    except (ShardfoldError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ShardfoldError(f"{name} is damaged: {'it lacks ' * isinstance(error, KeyError)}{error.args[0]}") from None


def _checksum(document: Mapping[str, Any]) -> str:
    """Of the contents, so that other line ends or indentation do no harm."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def _document(plan: PlanRecord) -> dict[str, Any]:
    promises = {"original": plan.original, "plan": plan.promise, "boundary_only": plan.boundary_only}
    tracing = plan.tracing
    return {
        "format": FORMAT,
        "version": VERSION,
        "mesh": [[axis.name, axis.size] for axis in plan.mesh.axes],
        "hardware": dict(plan.hardware),
        "rules": dict(plan.rules),
        "modelled": {
            name: {"step_seconds": seconds, "sent_bytes": sent, "peak_memory_bytes": peak}
            for name, (seconds, sent, peak) in promises.items()
        },
        "ignored_annotations": plan.ignored_annotations,
        "is_planned": plan.is_planned,
        "jax": tracing
        and {
            "version": tracing.version,
            "platform": tracing.platform,
            "donate_argnums": tracing.donate_argnums,
            "explicit_axes": tracing.explicit_axes,
            "argument_types": list(map(_spec, tracing.argument_types)),
        },
        "arguments": list(map(_boundary, plan.arguments)),
        "results": list(map(_boundary, plan.results)),
        **({"island": True} if plan.is_one_island else {}),
        "ops": [_op(line, decision) for line, decision in plan.ops],
    }


def _boundary(tensor: Boundary) -> dict[str, Any]:
    entry = {"name": tensor.name, "type": tensor.type, "sharding": _spec(tensor.layout)}
    return {**entry, "memory_kind": tensor.memory_kind} if tensor.memory_kind else entry


def _op(line: str, decision: Decision) -> dict[str, Any]:
    def move(each: Move) -> dict[str, Any]:
        return {"to": _spec(each.layout), "hoisted": each.hoisted} if each.hoisted else {"to": _spec(each.layout)}

    entry = {
        "op": line,
        "results": any(decision.results) and list(map(_spec, decision.results)),
        "arguments": any(decision.arguments) and list(map(_spec, decision.arguments)),
        "moves": {str(index): list(map(move, moves)) for index, moves in decision.moves},
        "constants": {str(index): _spec(layout) for index, layout in decision.constants},
        "island": decision.is_island,
    }
    return {key: value for key, value in entry.items() if value}


def _spec(layout: Layout | None) -> list[Any] | None:
    """As a PartitionSpec: for each dimension null, an axis, or a list of them."""

    def dim(axes: Axes) -> Any:
        names = [a.name if a.is_whole else {"axis": a.name, "pre_size": a.pre_size, "size": a.size} for a in axes]
        return names[0] if len(names) == 1 else names or None

    return None if layout is None else list(map(dim, layout))


class _Reader:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._layouts: dict[str, Layout] = {}

    def plan(self, document: Mapping[str, Any]) -> PlanRecord:
        if document["version"] != VERSION:
            raise ValueError(f"there is no version {document['version']!r}")
        original, promise, boundary_only = (
            Promise(float(each["step_seconds"]), int(each["sent_bytes"]), int(each["peak_memory_bytes"]))
            for each in (document["modelled"][name] for name in ("original", "plan", "boundary_only"))
        )
        return PlanRecord(
            self.mesh,
            {**document["hardware"], "name": str(document["hardware"]["name"])},
            dict(document["rules"]),
            original,
            promise,
            boundary_only,
            bool(document["ignored_annotations"]),
            bool(document["is_planned"]),
            tuple(map(self._boundary, document["arguments"])),
            tuple(map(self._boundary, document["results"])),
            tuple((str(entry["op"]), self._decision(entry)) for entry in document["ops"]),
            bool(document.get("island")),
            self._tracing(document["jax"]) if document["jax"] else None,
        )

    def _tracing(self, entry: Mapping[str, Any]) -> Tracing:
        return Tracing(
            str(entry["version"]),
            str(entry["platform"]),
            tuple(map(int, entry["donate_argnums"])),
            tuple(map(str, entry["explicit_axes"])),
            tuple(map(self._layout, entry["argument_types"])),
        )

    def _boundary(self, entry: Mapping[str, Any]) -> Boundary:
        kind = entry.get("memory_kind")
        return Boundary(str(entry["name"]), str(entry["type"]), self._layout(entry["sharding"]), kind and str(kind))

    def _decision(self, entry: Mapping[str, Any]) -> Decision:
        return Decision(
            tuple([spec and self._layout(spec) for spec in entry.get("results", ())]),
            tuple([spec and self._layout(spec) for spec in entry.get("arguments", ())]),
            tuple([(int(index), tuple(map(self._move, moves))) for index, moves in entry.get("moves", {}).items()]),
            tuple([(int(index), self._layout(spec)) for index, spec in entry.get("constants", {}).items()]),
            bool(entry.get("island")),
        )

    def _move(self, entry: Mapping[str, Any]) -> Move:
        return Move(self._layout(entry["to"]), int(entry.get("hoisted", 0)))

    def _layout(self, spec: list[Any]) -> Layout:
        if (key := repr(spec)) not in self._layouts:
            dims = [dim if isinstance(dim, list) else [] if dim is None else [dim] for dim in spec]
            self._layouts[key] = layout = tuple(tuple(map(self._axis, dim)) for dim in dims)
            axes = sum(layout, ())
            if any(axis.overlaps(other) for index, axis in enumerate(axes) for other in axes[:index]):
                raise ValueError(f"the sharding {json.dumps(spec)} uses an axis twice")
        return self._layouts[key]

    def _axis(self, entry: Any) -> Axis:
        whole = self.mesh.axis(entry if isinstance(entry, str) else entry["axis"])
        if whole and isinstance(entry, str):
            return whole
        if (
            whole
            and 0 < (pre_size := int(entry["pre_size"])) < (end := pre_size * int(entry["size"]))
            and not whole.size % end
        ):
            return Axis(whole.name, pre_size, end // pre_size, whole.size)
        raise ValueError(f"the mesh {self.mesh} has no axis {json.dumps(entry)}")
