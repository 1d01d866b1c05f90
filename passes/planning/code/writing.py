"""Writes the code. Every name in it is a string literal, so users' text stays text."""

from collections.abc import Callable, Iterable, Sequence

from shardfold.dialect.axes import Axis
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.sharding import Layout
from shardfold.dialect.units import format_bytes, format_seconds
from shardfold.passes.planning.code import templates
from shardfold.passes.planning.code.patterns import NAME_PART, patterns_for
from shardfold.passes.planning.saved.records import Boundary, PlanRecord, Promise

FRAMEWORKS = ("jax", "torch-xla", "dtensor")

_Spec = list[tuple[str, ...]]


def code_of(plan: PlanRecord, framework: str) -> str:
    if framework not in FRAMEWORKS:
        raise ShardfoldError(f"there is no code for {framework!r}; give one of {', '.join(FRAMEWORKS)}")
    tensors = (*plan.arguments, *plan.results)
    pieces = plan.mesh.piece_names({axis for tensor in tensors for axes in tensor.layout for axis in axes})
    notes = describe_share(plan)

    def rules(listed: Sequence[Boundary], spell: Callable[[_Spec, str | None], str], separator: str) -> str:
        named = [(tensor.name, spell(_spec(tensor.layout, pieces), tensor.memory_kind)) for tensor in listed]
        return "".join(f"    ({_literal(pattern)}, {text}),\n" for pattern, text in patterns_for(named, separator))

    if framework == "jax":
        tables = {
            "rules": rules(plan.arguments, _partition_spec, "/"),
            "results": rules(plan.results, _partition_spec, "/"),
        }
    elif framework == "torch-xla":
        tables = {"rules": rules(plan.arguments, lambda spec, _: _tuple(_entries(spec)), ".")}
    else:
        order = list(pieces.values())
        tables = {"rules": rules(plan.arguments, lambda spec, _: _placements(spec, order), ".")}
        if any(list(dim) != sorted(dim, key=order.index) for t in plan.arguments for dim in _spec(t.layout, pieces)):
            notes.append("DTensor splits a dimension in the mesh's order of axes, which here is not always the plan's.")
    mesh = ", ".join(f"{_literal(name)}: {piece.size}" for piece, name in pieces.items())
    comments = "".join(f"# {note}\n" for note in notes)
    return templates.BY_FRAMEWORK[framework].format(notes=comments, mesh=f"{{{mesh}}}", name_part=NAME_PART, **tables)


def describe_share(plan: PlanRecord) -> list[str]:
    """What the layouts of the arguments and results bring by themselves."""

    def figures(label: str, promise: Promise) -> str:
        return f"  {label:<22}{format_seconds(promise.step_seconds):>10}{format_bytes(promise.peak_memory_bytes):>10}"

    share = plan.boundary_share
    if share is None:
        verdict = "The plan saves no time over the original."
    elif share > 0:
        verdict = f"These shardings alone bring {share:.0%} of the plan's saving in time."
    else:
        verdict = "These shardings alone save no time: the gain needs the whole plan."
    return [
        f"Step time and peak memory of a device, modelled for {plan.hardware['name']!a}:",
        figures("the original", plan.original),
        figures("these shardings alone", plan.boundary_only),
        figures("the whole plan", plan.promise),
        verdict,
        *["The figures assume that you remove the program's own constraints."] * plan.ignored_annotations,
    ]


def _spec(layout: Layout, pieces: dict[Axis, str]) -> _Spec:
    """Without the unsplit dimensions at the end, so that tensors of different ranks can share a rule."""
    spec = [tuple(name for axis in axes for piece, name in pieces.items() if axis.contains(piece)) for axes in layout]
    while spec and not spec[-1]:
        spec.pop()
    return spec


def _entries(spec: _Spec) -> list[str]:
    return [_tuple(map(_literal, dim)) if len(dim) > 1 else _literal(dim[0]) if dim else "None" for dim in spec]


def _partition_spec(spec: _Spec, memory_kind: str | None) -> str:
    return f"P({', '.join(_entries(spec))})" + (f", {_literal(memory_kind)}" if memory_kind else "")


def _placements(spec: _Spec, order: Sequence[str]) -> str:
    dims = {name: dim for dim, names in enumerate(spec) for name in names}
    return _tuple(f"Shard({dims[name]})" if name in dims else "Replicate()" for name in order)


def _tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' * (len(listed) == 1)})"


def _literal(text: str) -> str:
    if not text.isprintable() or '"' in text or text.endswith("\\"):
        return repr(text)
    return f'r"{text}"' if "\\" in text else f'"{text}"'
