"""Checks that rewrites keep the results of generated programs, and that XLA compiles them. Prints each failure."""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.generated.programs import generate
from benchmarks.generated.sweep import REWRITES, sweep
from benchmarks.generated.worker import Worker


def seeds(text: str) -> range:
    first, _, last = text.partition("..")
    return range(int(first), int(last or first) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generated", description=__doc__)
    parser.add_argument("seeds", type=seeds, nargs="+", help="such as 7, or 0..999")
    parser.add_argument("--rewrites", nargs="*", choices=REWRITES, default=list(REWRITES), help="by default all")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keeps programs and their results between runs")
    parser.add_argument("--dump", type=Path, metavar="FOLDER", help="gets SEED.mlir and SEED.REWRITE.mlir")
    parser.add_argument("--realistic", action="store_true", help="only dump the programs, at realistic sizes")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for one rewrite, or one run")
    arguments = parser.parse_args()
    chosen = [seed for each in arguments.seeds for seed in each]
    if arguments.dump:
        arguments.dump.mkdir(parents=True, exist_ok=True)
    if arguments.realistic:
        if not arguments.dump:
            parser.error("--realistic needs --dump")
        for seed in chosen:
            program = generate(seed, "realistic")
            (arguments.dump / f"{seed}.mlir").write_text(f"// {' '.join(program.step_names)}\n{program.text}")
        return 0
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch, closing(Worker(arguments.timeout)) as worker:
        for verdict in sweep(chosen, arguments.rewrites, worker, arguments.cache or Path(scratch), arguments.dump):
            verdicts.append(verdict)
            if verdict.kind != "ok":
                print(verdict, flush=True)
    for rewrite in dict.fromkeys(verdict.rewrite for verdict in verdicts):
        counts = Counter(verdict.kind for verdict in verdicts if verdict.rewrite == rewrite)
        print(f"{rewrite}: {', '.join(f'{count} {kind}' for kind, count in counts.most_common())}")
    return any(verdict.is_failure for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
