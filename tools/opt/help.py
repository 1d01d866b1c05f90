"""The texts of --help and --version."""

from importlib.metadata import version
from textwrap import fill

from shardfold.passes.pipeline.options import Option, options_of
from shardfold.passes.pipeline.registry import PASSES
from shardfold.tools.opt.command_line import OPTIONS

_USAGE = """\
usage: shardfold-opt [IN|-] [-o OUT] --PASS[='option=value ...'] ...

Runs passes, in order, on a StableHLO module with sdy shardings: a drop-in for sdy-opt.
IN is MLIR text or bytecode, a portable artifact or a serialized jax Exported, plain or
in xz; the default is standard input. Flags take one dash or two."""

_FORWARDED = """\
Forwarded to jaxlib:
  Any other flag that names a pass registered in jaxlib runs that pass, such as --canonicalize,
  --cse, --stablehlo-refine-shapes, --sdy-add-data-flow-edges or --sdy-reshard-to-collectives.
  Passes on functions are nested for you."""

_HELP_COLUMN = 44
_WIDTH = 120


def _entry(term: str, description: str) -> str:
    margin = " " * _HELP_COLUMN
    text = fill(description, _WIDTH, initial_indent=margin, subsequent_indent=margin)
    return term + (text[len(term) :] if len(term) < _HELP_COLUMN - 1 else f"\n{text}")


def _option_entry(prefix: str, option: Option) -> str:
    return _entry(prefix + option.usage, option.description)


def help_text() -> str:
    lines = [_USAGE, "", "Options:"]
    lines += [_option_entry("  -" if len(name) == 1 else "  --", option) for name, option in OPTIONS.items()]
    lines += ["", "Passes that shardfold implements, with their options:"]
    for name, declared in PASSES.items():
        lines.append(_entry(f"  --{name}", declared.summary()))
        lines += [_option_entry("      ", option) for option in options_of(declared).values()]
    return "\n".join([*lines, "", _FORWARDED])


def version_text() -> str:
    return f"shardfold-opt {version('shardfold')} (jaxlib {version('jaxlib')})"
