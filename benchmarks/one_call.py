"""Times one call on a parsed module, with cold caches: `python -m benchmarks.one_call CALL FILE`."""

import gc
import json
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import shardfold
from benchmarks.native import TO_LOCAL_SHAPES, run_pipeline
from shardfold.dialect.bindings import ir, make_context, passmanager


def _in_pass_manager(pipeline: str) -> Callable[[ir.Module], None]:
    def run(module: ir.Module) -> None:
        manager = passmanager.PassManager("builtin.module", module.context)
        shardfold.add_passes(manager, pipeline)
        manager.run(module.operation)

    return run


# The first use of a name in `shardfold` imports its code, and that counts.
_CALLS: dict[str, Callable[[ir.Module], object]] = {
    "native": lambda module: run_pipeline(module, verify=False),
    "native-local": lambda module: run_pipeline(module, TO_LOCAL_SHAPES, verify=False),
    "partition": lambda module: shardfold.partition(module),
    "propagate": lambda module: shardfold.propagate(module),
    "optimize": lambda module: shardfold.optimize(module, "ring", advice=False),
    "plan": lambda module: shardfold.plan(module, "ring", ignore_annotations=True),
    "report": lambda module: shardfold.report(module, hardware="ring"),
    "explain": lambda module: shardfold.explain(module, "@main:result0"),
    "check": lambda module: shardfold.check(module),
}


def _cpu_seconds() -> float:
    """With those of XLA's processes, which `check` starts."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def main(call: str, path: str) -> None:
    """`call` is one of the above, `follow` for the plan beside the file, or else a pipeline."""
    warnings.simplefilter("ignore")
    calls = {**_CALLS, "follow": lambda module: shardfold.follow(module, shardfold.load_plan(plan))}
    run, plan = calls.get(call) or _in_pass_manager(call), Path(path).with_suffix(".plan.json")
    module = ir.Module.parse(Path(path).read_text(encoding="utf-8"), make_context())
    gc.collect()
    start, cpu_start = time.perf_counter(), _cpu_seconds()
    run(module)
    gc.collect(0)  # any garbage left behind counts too
    seconds = [time.perf_counter() - start, _cpu_seconds() - cpu_start]
    print(json.dumps([*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))


if __name__ == "__main__":
    main(*sys.argv[1:])
