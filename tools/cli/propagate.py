"""`shardfold propagate`."""

import click

from shardfold.passes.pipeline.verbs.propagate import propagate_module
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook
from shardfold.tools.cli import options


@click.command()
@options.rewrite_options
def propagate(source: str, output: str, form: str, format: str, locations: bool, rules: str | None) -> None:
    """Extend the module's shardings to all its values.

    IN is MLIR text, bytecode, a jax.export artifact or an HLO dump; - is standard input.
    """
    book = ExtendedRuleBook(rules)
    with options.rewriting_file(source, output, format, locations=locations) as module:
        propagate_module(module.operation, book, options.print_warning, form)
