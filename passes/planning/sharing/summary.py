"""A joint plan as plain text."""

from collections.abc import Mapping
from typing import NamedTuple

from shardfold.dialect.diagnostics import printable_lines
from shardfold.dialect.units import format_bytes, format_seconds
from shardfold.passes.planning.outcome import Outcome
from shardfold.passes.planning.summary import table


class Comparison(NamedTuple):
    """The modelled step time of each program, under the shared layout and under others."""

    weights: Mapping[str, float]
    shared_count: int
    shared_bytes: float
    seconds: Mapping[str, float]
    with_layout_of: Mapping[str, Mapping[str, float] | None]  # each program's own, if the others can run with it

    def weighted(self, seconds: Mapping[str, float]) -> float:
        return sum(weight * seconds[name] for name, weight in self.weights.items())


def summarize_together(outcomes: Mapping[str, Outcome], comparison: Comparison) -> str:
    first, names = next(iter(outcomes.values())), list(outcomes)

    def times(label: str, seconds: Mapping[str, float] | None) -> list[str]:
        if seconds is None:
            return [label, *["-"] * (len(names) + 1)]
        return [label, *(format_seconds(seconds[name]) for name in names), format_seconds(comparison.weighted(seconds))]

    rows = [
        ["", *names, "all runs"],
        ["runs", *(f"{comparison.weights[name]:g}" for name in names), ""],
        times("as given", {name: outcome.before.step_seconds for name, outcome in outcomes.items()}),
        *(times(f"with the layout best for {name}", each) for name, each in comparison.with_layout_of.items()),
        times("with the joint layout", comparison.seconds),
        ["  peak memory", *(format_bytes(outcome.after.peak_memory_bytes) for outcome in outcomes.values()), ""],
    ]
    shared = f"{comparison.shared_count} tensors ({format_bytes(comparison.shared_bytes)})"
    lines = [
        f"The programs share {shared}. Step times, modelled for {first.hardware} on {first.mesh}:",
        *table(rows, "<" + ">" * (len(names) + 1)),
        *(f"note: {name}: {notice}" for name, outcome in outcomes.items() for notice in outcome.notices),
    ]
    return printable_lines("\n".join(lines))
