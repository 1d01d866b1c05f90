"""An outcome as plain text."""

from collections.abc import Iterable, Iterator, Sequence

from shardfold.dialect.axes import Axis
from shardfold.dialect.diagnostics import UNNAMED_FILE, Place, printable_lines
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.partition_spec import partition_spec
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.units import format_bytes, format_flops, format_seconds
from shardfold.passes.graph.naming import shortened
from shardfold.passes.planning.outcome import Advice, Candidate, CostlyConstraint, Outcome

_MOST_PLACES = 4
_NOTABLE_SHARE = 0.05


def summarize(outcome: Outcome, *, with_parameters: bool) -> str:
    sections = [
        _figures(outcome),
        _compiled(outcome),
        _candidates("Each cluster, with modelled times:", outcome.clusters),
        _candidates("The best meshes, with modelled times and every op left to XLA:", outcome.meshes),
        _search(outcome),
        _parameters(outcome) if with_parameters else (),
        _islands(outcome),
        _advice(outcome.advice, outcome.mesh) if outcome.advice else (),
        _costly_constraints(outcome.costly_constraints),
        (f"note: {notice}" for notice in outcome.notices),
    ]
    return printable_lines("\n\n".join(filter(None, map("\n".join, sections))))


def table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join(["", *(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths))]).rstrip()


def _figures(outcome: Outcome) -> Iterator[str]:
    yield f"Per device and step, modelled for {outcome.hardware} on {outcome.mesh}:"
    labels = ("step time", "  communication", "sent", "compute", "peak memory")
    formats = (format_seconds, format_seconds, format_bytes, format_flops, format_bytes)
    remarks = (f"{outcome.speedup:.2f} times as fast", "", "", "", f"limit: {format_bytes(outcome.memory_limit)}")
    columns = zip(labels, formats, outcome.before, outcome.after, remarks)
    rows = [(label, show(before), show(after), remark) for label, show, before, after, remark in columns]
    yield from table([("", "before", "after", ""), *rows], "<>><")


def _compiled(outcome: Outcome) -> Iterator[str]:
    before, after = outcome.compiled_before, outcome.compiled_after
    if after is None:
        return
    yield f"By {after.compiler}, with times modelled from its schedule:"
    times, sent, memory = zip(
        *(
            (format_seconds(each.step_seconds), format_bytes(each.sent_bytes), format_bytes(each.peak_memory_bytes))
            if each
            else ("-", "-", "-")
            for each in (before, after)
        )
    )
    gain = f"{before.step_seconds / after.step_seconds:.2f} times as fast" if before and after.step_seconds else ""
    rows = [("", "before", "after", ""), ("step time", *times, gain), ("sent", *sent, ""), ("peak memory", *memory, "")]
    yield from table(rows, "<>><")


def _candidates(title: str, candidates: Sequence[Candidate]) -> list[str]:
    return [title, *candidate_table(candidates)] if candidates else []


def candidate_table(candidates: Sequence[Candidate]) -> Iterator[str]:
    rows = [
        (
            f"{each.mesh.device_count:,} x {each.hardware}",
            str(each.mesh),
            format_seconds(each.figures.step_seconds),
            format_bytes(each.figures.peak_memory_bytes),
            f"{each.peak_flops_share:.0%}",
            "" if each.fits else f"does not fit in {format_bytes(each.memory_limit)}",
        )
        for each in candidates
    ]
    return table([("devices", "mesh", "step time", "peak memory", "of peak FLOPs", ""), *rows], "<<>>><")


def _search(outcome: Outcome) -> Iterator[str]:
    if outcome.hint_count:
        yield f"Explicit axes: the {outcome.hint_count} constraints that JAX added were taken as hints"
    for number, block in enumerate(outcome.folded, 1):
        place = f", from {shortened(block.place)}" if block.place else ""
        yield f"Block {number}: {block.repeats} repeats of {block.op_count} ops ({block.product_count} products){place}"
    if outcome.is_planned:
        yield (
            f"Optimality gap: {outcome.gap:.2%}, over {outcome.variable_count} variables"
            " (for the solver's sum of times, with no overlap or memory limit; not for the step time)"
        )


def _parameters(outcome: Outcome) -> Iterator[str]:
    rows = [
        (
            "-" if group.block is None else str(group.block + 1),
            group.names[0] + (f" and {len(group.names) - 1} more" if len(group.names) > 1 else ""),
            group.type,
            partition_spec(group.sharding.layout, {}),
            format_bytes(group.local_bytes),
        )
        for group in sorted(outcome.parameters, key=lambda group: -1 if group.block is None else group.block)
    ]
    if rows:
        yield from table([("block", "argument", "type", "sharding", "per device"), *rows], "<<<<>")


def _islands(outcome: Outcome) -> Iterator[str]:
    if outcome.is_staged:
        yield "shardfold partitions the whole program itself, and orders its collectives so that products hide them."
    if outcome.islands:
        yield "shardfold partitions these ops itself, as islands:"
    for each in outcome.islands:
        place = f", {'from' if each.op_count > 1 else 'at'} {shortened(each.place)}" if each.place else ""
        yield f"  {each.op_count} x {each.op}{place}"


def _costly_constraints(costly: Sequence[CostlyConstraint]) -> Iterator[str]:
    if costly:
        yield "Your own constraints were kept, but some cost time. Modelled, `optimize` would be faster still if you"
    for each in costly:
        lines = list(map(_line, each.places))
        more = f" and {len(lines) - _MOST_PLACES} more" * (len(lines) > _MOST_PLACES)
        where = f"constraint{'s' * (len(lines) > 1)} at {', '.join(lines[:_MOST_PLACES])}{more}"
        yield f"  remove the {where}: {each.speedup:.2f} times"


def _line(place: Place) -> str:
    return f"line {place.line}" if place.file == UNNAMED_FILE else f"{shortened(place).file}:{place.line}"


def _advice(advice: Advice, mesh: Mesh) -> Iterator[str]:
    if advice.island_share >= _NOTABLE_SHARE:
        yield f"{advice.island_share:.0%} of the saving comes from our own partitioning, which no constraint can give."
    if advice.constraints:
        yield from _constraints(advice, mesh)
    elif advice.island_share < 1 - _NOTABLE_SHARE:
        yield "No short list of constraints was found that gains more than the cost model's error."
    if advice.is_cut_short:
        yield "The search for advice spent its budget; --only-advice (only_advice=) searches longer."


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _constraints(advice: Advice, mesh: Mesh) -> Iterator[str]:
    count = len(advice.constraints)
    yield f"{count} constraint{'s bring' if count != 1 else ' brings'} {_percent(advice.saving_share)} of the saving:"
    pieces = _pieces(
        mesh, (sharding for each in advice.constraints for sharding in (each.sharding, *each.route) if sharding)
    )
    for whole in mesh.axes:
        if own := {name: piece.size for piece, name in pieces.items() if piece.name == whole.name}:
            yield f"  First make the mesh's axis {whole.name!r} into {own}, and write {tuple(own)} where it was used."
    for each in advice.constraints:
        what = "the result" if each.operand is None else f"operand {each.operand}"
        details = [each.value, each.type]
        details += ["in the backward pass"] * each.is_gradient + [f"{each.repeats} repeats"] * (each.repeats > 1)
        share = f"{_percent(each.saving_share):>3} " * (count > 1)
        place = f"{shortened(each.place)}: " if each.place else ""
        yield f"  {share}{place}on {what} of {each.op} ({', '.join(details)})"
        if each.sharding:
            yield f"      x = jax.lax.with_sharding_constraint(x, {partition_spec(each.sharding.layout, pieces)})"
        for source, sharding in zip(("x", *["operand"] * len(each.route)), each.route):
            spec = partition_spec(sharding.layout, pieces)
            yield f"      operand = jax.lax.with_sharding_constraint({source}, {spec})"


def _pieces(mesh: Mesh, shardings: Iterable[Sharding]) -> dict[Axis, str]:
    """JAX has no sub-axes, so the axes of which parts are used have to be cut in the mesh itself."""
    used = {axis for sharding in shardings for axes in sharding.layout for axis in axes}
    return {piece: name for piece, name in mesh.piece_names(used).items() if not piece.is_whole}
