"""`shardfold partition`."""

import click

from shardfold.passes.cost.hardware import Hardware, find_hardware
from shardfold.passes.pipeline.verbs.partition import PARTITIONED_FORMS, partition_module
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook
from shardfold.tools.cli import options
from shardfold.tools.cli.cost_options import parsed_by


@click.command()
@options.input_argument
@options.output_option
@click.option(
    "--emit",
    "form",
    type=click.Choice(PARTITIONED_FORMS),
    default="local",
    help="local: local shapes and plain collectives, for any back end. xla: the same in one manual computation.",
)
@options.format_option
@options.locations_option
@options.rules_option
@click.option(
    "--hardware",
    metavar="NAME|FILE.toml",
    default="ring",
    callback=parsed_by(find_hardware),
    help="By whose costs each op's strategy is chosen.",
)
def partition(
    source: str, output: str, form: str, format: str, locations: bool, rules: str | None, hardware: Hardware
) -> None:
    """Write the program that each device runs.

    IN is MLIR text, bytecode, a jax.export artifact or an HLO dump; - is standard input.
    """
    book = ExtendedRuleBook(rules)
    with options.rewriting_file(source, output, format, locations=locations) as module:
        partition_module(module.operation, book, hardware, options.print_warning, form)
