"""`shardfold explain`."""

import dataclasses
import json

import click

from shardfold.api import explain as api
from shardfold.dialect.diagnostics import UNNAMED_FILE
from shardfold.dialect.io.sources import STANDARD_STREAM
from shardfold.passes.explain.queries import FILE_LINE, is_same_file
from shardfold.tools.cli import options


@click.command()
@options.input_argument
@click.argument("value")
@click.option("--full", is_flag=True, help="Give every step of a long chain, and every value that matches.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON, with every step of each chain.")
@options.rules_option
def explain(source: str, value: str, full: bool, as_json: bool, rules: str | None) -> None:
    """Say how propagation arrives at a value's sharding.

    VALUE is a value as MLIR prints it (@main:%12, %12#1, %arg3), an argument's name (params['w']), a line of the
    source (model.py:41), or a line of IN (120).
    """
    explanation = api.explain(options.read_input(source), _with_path_of(source, value), rules=rules, full=full)
    if as_json:
        accounts = list(map(dataclasses.asdict, explanation.accounts))
        print(json.dumps({"accounts": accounts, "omitted": explanation.omitted}, indent=2))
    else:
        print(explanation)


def _with_path_of(source: str, value: str) -> str:
    """Spells a line of the input with the path that the input was read from."""
    path = UNNAMED_FILE if source == STANDARD_STREAM else source
    if value.isdecimal():
        return f"{path}:{value}"
    line = FILE_LINE.fullmatch(value)
    return f"{path}:{line['line']}" if line and is_same_file(line["file"], source) else value
