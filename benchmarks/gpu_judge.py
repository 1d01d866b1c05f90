"""The yardstick for GPUs: what XLA's whole GPU pipeline makes of a module, before and after `optimize`.

    python -m benchmarks.gpu_judge FILE...

It needs the `gpu` extra, and no GPU. Memory and collectives are the compiler's. Times are modelled from its schedule,
at the rates of the `h100` preset, which the cost model uses too.
"""

import json
import sys

import shardfold
from shardfold.passes.compiling import measure as compiling
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.cost.hardware import find_hardware

_FIGURES = ("step_seconds", "compute_seconds", "communication_seconds", "sent_bytes", "peak_memory_bytes")


def measure(source: object, hardware: str = "h100", memory: float | None = None) -> Compiled:
    """Takes whatever `shardfold.load` does."""
    module = shardfold.load(source)
    return compiling.measure(compiling.Snapshot.of(module.operation), find_hardware(hardware), memory)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        modules = {"before": path, "after": shardfold.optimize(shardfold.load(path), "h100", advice=False).module}
        verdicts = {when: measure(module) for when, module in modules.items()}
        figures = {when: {key: getattr(verdict, key) for key in _FIGURES} for when, verdict in verdicts.items()}
        print(json.dumps({"file": path, **figures}), flush=True)
