"""The limits that a user sets on a report's totals."""

from collections.abc import Callable
from typing import NamedTuple

from shardfold.dialect.units import format_bytes, format_seconds
from shardfold.passes.report.records import Assessment


class Budget(NamedTuple):
    option: str
    subject: str
    amount: float
    limit: float
    written: Callable[[float], str]

    @property
    def is_exceeded(self) -> bool:
        return self.amount > self.limit

    def __str__(self) -> str:
        verdict = f"{self.written(self.amount - self.limit)} over" if self.is_exceeded else "within"
        return f"{self.subject} is {self.written(self.amount)}, {verdict} {self.option} {self.written(self.limit)}"


def budgets_of(
    costs: Assessment, step_seconds: float | None, sent_bytes: float | None, memory: float | None
) -> list[Budget]:
    """One for each limit that is given."""
    judged, origin = (costs.compiled, "compiled") if costs.compiled else (costs, "estimated")
    limits: list[tuple[str, str, str, float | None, Callable[[float], str]]] = [
        ("--max-step-time", "the modelled step time", "step_seconds", step_seconds, format_seconds),
        ("--max-sent", "the amount sent", "sent_bytes", sent_bytes, format_bytes),
        ("--memory", f"the {origin} peak memory", "peak_memory_bytes", memory, format_bytes),
    ]
    return [
        Budget(option, f"{subject} on {costs.hardware.name}", getattr(judged, field), limit, written)
        for option, subject, field, limit, written in limits
        if limit is not None
    ]
