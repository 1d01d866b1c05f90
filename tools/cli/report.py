"""`shardfold report`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from shardfold.api.report import Report
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.destinations import open_output
from shardfold.dialect.io.sources import STANDARD_STREAM
from shardfold.dialect.units import parse_seconds
from shardfold.passes.cost.hardware import Hardware, find_hardware, parse_bytes
from shardfold.passes.report.analysis import analyze
from shardfold.passes.report.compiled import with_compiled
from shardfold.passes.report.records import Assessment
from shardfold.passes.report.text import DEFAULT_TOP, report_text
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook
from shardfold.tools.budgets import budgets_of
from shardfold.tools.cli import cost_options, options
from shardfold.tools.cli.cost_options import parsed_by

OVER_BUDGET = 3  # 1 is an error, and 2 a wrong command line

_STYLES: Mapping[str, Mapping[str, Any]] = {
    "heading": {"bold": True, "fg": "blue"},
    "title": {"bold": True},
    "notice": {"fg": "yellow"},
    "aside": {"dim": True},
}


@click.command()
@options.input_argument
@cost_options.hardware_option
@cost_options.topology_option
@cost_options.slices_option
@cost_options.trips_option
@options.rules_option
@click.option("--against", metavar="OTHER", help="Compare with another module.")
@click.option("--compile", is_flag=True, help="Also compile for that hardware, and show the compiler's figures.")
@click.option("--top", metavar="N", type=click.IntRange(1), default=DEFAULT_TOP, help="Findings and rows to print.")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--html", metavar="OUT", help="Also write a self-contained web page.")
@click.option("--max-step-time", metavar="TIME", callback=parsed_by(parse_seconds), help="A budget, such as 250ms.")
@click.option("--max-sent", metavar="BYTES", callback=parsed_by(parse_bytes), help="A budget, such as 2GB.")
@cost_options.memory_option
def report(
    source: str,
    hardware: Hardware,
    topology: str | None,
    slices: int | None,
    trips: int,
    rules: str | None,
    against: str | None,
    compile: bool,
    top: int,
    as_json: bool,
    html: str | None,
    max_step_time: float | None,
    max_sent: float | None,
    memory: float | None,
) -> int:
    """Predict a module's collectives, time and memory, and say what is worth changing.

    IN is a module before or after propagation; - is standard input.
    The exit status is 3 if --max-step-time, --max-sent or --memory is exceeded. With --compile, they judge
    the compiler's figures.
    """
    if source == against == STANDARD_STREAM:
        raise click.UsageError("IN and --against cannot both be standard input")
    if html == STANDARD_STREAM and as_json:
        raise click.UsageError("--json and --html cannot both go to standard output")
    if html and Path(html).exists() and any(_is_same_file(html, other) for other in (source, against, rules)):
        raise click.UsageError(f"--html would overwrite the input {html}")
    try:
        hardware = find_hardware(hardware, topology, slices)
    except ShardfoldError as error:
        raise click.UsageError(error.args[0]) from None

    def costs_of(path: str) -> Assessment:
        module = options.read_input(path)
        costs = analyze(module.operation, ExtendedRuleBook(rules), hardware, trips, path)
        return with_compiled(costs, module.operation, memory) if compile else costs

    result = Report(**vars(costs_of(source)), baseline=None if against is None else costs_of(against))
    budgets = budgets_of(result, max_step_time, max_sent, memory)
    if html is not None:
        from shardfold.tools.page.render import render_page  # only this needs jinja2

        with open_output(html) as file:
            file.write(render_page(result, result.baseline, budgets).encode(errors="replace"))
    if as_json:
        click.echo(result.to_json())
    elif html != STANDARD_STREAM:
        click.echo(report_text(result, result.baseline, top, lambda role, text: click.style(text, **_STYLES[role])))
    exceeded = [budget for budget in budgets if budget.is_exceeded]
    for budget in exceeded:
        print(f"error: {budget}", file=sys.stderr)
    return OVER_BUDGET if exceeded else 0


def _is_same_file(existing: str, other: str | None) -> bool:
    return other is not None and Path(other).exists() and Path(other).samefile(existing)
