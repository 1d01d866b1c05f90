"""`shardfold.partition` against Shardy's passes from propagation to local shapes: a parsed module, a fresh process."""

from benchmarks.harness import Setup
from benchmarks.propagation import compare


def run(setup: Setup) -> None:
    compare(setup, ("partition", "native-local"))
