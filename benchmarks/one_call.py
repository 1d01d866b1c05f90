"""Times one propagation of a parsed module, with cold caches: `python -m benchmarks.one_call ENGINE FILE`."""

import gc
import json
import resource
import sys
import time
import warnings
from pathlib import Path

import shardfold
from benchmarks.native import run_pipeline
from shardfold.dialect.bindings import ir, make_context


def main(engine: str, path: str) -> None:
    warnings.simplefilter("ignore")
    module = ir.Module.parse(Path(path).read_text(encoding="utf-8"), make_context())
    gc.collect()
    start, cpu_start = time.perf_counter(), time.process_time()
    if engine == "native":
        run_pipeline(module, verify=False)
    else:
        shardfold.propagate(module)  # the first use imports the engine, and that counts
        gc.collect(0)  # so does any garbage left behind
    seconds = [time.perf_counter() - start, time.process_time() - cpu_start]
    print(json.dumps([*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))


if __name__ == "__main__":
    main(*sys.argv[1:])
