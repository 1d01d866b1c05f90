"""sdy-opt's command line: one dash or two, and any flag that is no option names a pass, in order.

Neither argparse nor click reads that, and `shardfold-opt` starts sooner without them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.io.sources import STANDARD_STREAM
from shardfold.passes.pipeline.declaration import option
from shardfold.passes.pipeline.options import configure, options_of
from shardfold.passes.pipeline.syntax import Element


@dataclass(frozen=True)
class Settings:
    o: str = option(STANDARD_STREAM, "Write to this file. It is replaced only if the run succeeds.")
    pass_pipeline: str | None = option(None, "Run a pipeline, such as 'builtin.module(a{x=y},func.func(b))'.")
    split_input_file: bool = option(False, "Process each part between '// -----' lines on its own.")
    verify_diagnostics: bool = option(False, "Succeed if the diagnostics match the input's expected-* comments.")
    verify_each: bool | None = option(None, "Verify after every pass. Default: after jaxlib's, and after the last.")
    allow_unregistered_dialect: bool = option(False, "Accept ops of dialects that jaxlib does not know.")
    emit_bytecode: bool = option(False, "Write MLIR bytecode.")
    mlir_print_op_generic: bool = option(False, "Print ops in the generic form.")
    mlir_print_debuginfo: bool = option(False, "Print locations.")
    mlir_print_local_scope: bool = option(False, "Print attributes and locations in place, with no aliases.")
    mlir_elide_elementsattrs_if_larger: int | None = option(None, "Elide constants with more elements than this.")
    mlir_print_ir_before: str = option("", "Print the module before these passes, separated by commas.")
    mlir_print_ir_after: str = option("", "Print the module after these passes, separated by commas.")
    mlir_print_ir_before_all: bool = option(False, "Print the module before every pass.")
    mlir_print_ir_after_all: bool = option(False, "Print the module after every pass.")
    mlir_timing: bool = option(False, "Report the time that parsing, each pass and printing took.")
    mlir_disable_threading: bool = option(False, "Keep jaxlib's passes on one thread.")
    version: bool = option(False, "Show the versions of shardfold and jaxlib.")
    help: bool = option(False, "Show this page.")


OPTIONS = options_of(Settings)
_ALIASES = {"h": "help", "p": "pass-pipeline"}
_REPEATABLE = ("mlir-print-ir-before", "mlir-print-ir-after")


class CommandLine(NamedTuple):
    input: str
    settings: Settings
    passes: list[Element]


def parse_command_line(arguments: Sequence[str]) -> CommandLine:
    inputs: list[str] = []
    given: dict[str, str | None] = {}
    passes: list[Element] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            inputs += remaining
        elif argument == STANDARD_STREAM or not argument.startswith("-"):
            inputs.append(argument)
        else:
            name, equals, text = argument[1:].removeprefix("-").partition("=")
            name = _ALIASES.get(name, name)
            if name not in OPTIONS:
                passes.append(Element(name, text))
                continue
            value = text if equals else None if OPTIONS[name].kind is bool else next(remaining, None)
            given[name] = f"{given[name]},{value}" if name in _REPEATABLE and name in given else value
    if len(inputs) > 1:
        raise ShardfoldError(f"expected one input, but got {', '.join(inputs)}; name the output with -o")
    settings = configure(Settings, given, "shardfold-opt")
    if passes and settings.pass_pipeline is not None:
        raise ShardfoldError(f"--pass-pipeline cannot be combined with a single pass, such as --{passes[0].name}")
    if (settings.mlir_elide_elementsattrs_if_larger or 0) not in range(1 << 63):
        raise ShardfoldError("option 'mlir-elide-elementsattrs-if-larger' takes a number of elements")
    return CommandLine(inputs[0] if inputs else STANDARD_STREAM, settings, passes)
