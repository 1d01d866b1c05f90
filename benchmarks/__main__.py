"""Prints Markdown tables, each figure beside its peer from the same run."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import CORPUS, Setup, compile_shardfold, machine

# A section is a module of this package with a `run(setup)` that prints its tables.
SECTIONS = [
    "propagation",
    "partitioning",
    "commands",
    "scaling",
    "reporting",
    "accuracy",
    "memory",
    "gains",
    "optimizing",
    "planning",
    "standard_plans",
    "wall_time",
    "interfaces",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all")
    parser.add_argument("--corpus", type=Path, default=CORPUS, metavar="DIR", help="laid out like benchmarks/corpus")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each measurement, of which the best counts")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the programs with this in their name")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections).difference(SECTIONS):
        parser.error(f"no section named {', '.join(sorted(unknown))}")
    if not arguments.corpus.is_dir():
        parser.error(f"{arguments.corpus} is not a directory")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # XLA warns of each poor reshard, in the middle of our tables
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
    compile_shardfold()
    print(machine())
    with tempfile.TemporaryDirectory(prefix="shardfold-benchmarks-") as scratch:
        setup = Setup(arguments.corpus, Path(scratch), arguments.repeats, arguments.only)
        for name in arguments.sections or SECTIONS:
            section = import_module(f"benchmarks.{name}")
            print(f"\n## {name}\n\n{section.__doc__}", flush=True)
            section.run(setup)


if __name__ == "__main__":
    main()
