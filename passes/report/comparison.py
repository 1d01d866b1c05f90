"""What differs between the costs of two modules."""

from typing import NamedTuple

from shardfold.passes.report.program_view import grouped
from shardfold.passes.report.records import Assessment, CollectiveGroup


class Change(NamedTuple):
    """Collectives of one kind that run more or less often than in the baseline."""

    example: CollectiveGroup
    times: int
    sent_bytes: int
    seconds: float
    exposed_seconds: float


def changes(costs: Assessment, baseline: Assessment) -> list[Change]:
    """Largest first. Collectives are matched by what they move, since names and lines shift with every edit."""

    def likeness(entry: tuple[int, CollectiveGroup]) -> tuple[object, ...]:
        group = entry[1]
        return group.kind, group.axes, group.tensor.type, group.tensor.layout, group.target

    def example(alike: list[tuple[int, CollectiveGroup]]) -> CollectiveGroup:
        """With the lines of one module only."""
        side, first = alike[0]
        return first._replace(origin=first.origin.joined(group.origin for sign, group in alike if sign == side))

    signed = [(sign, group) for sign, side in ((1, costs), (-1, baseline)) for group in side.collectives]
    found = [
        Change(
            example(alike),
            sum(sign * group.times for sign, group in alike),
            sum(sign * group.sent_bytes for sign, group in alike),
            sum(sign * group.seconds for sign, group in alike),
            sum(sign * group.exposed_seconds for sign, group in alike),
        )
        for alike in grouped(signed, likeness)
    ]
    return sorted((change for change in found if change.times), key=lambda change: -abs(change.seconds))
