"""Shardy's C++ pipeline behind the least driver that will do: `python -m benchmarks.native FILE`."""

import sys
from pathlib import Path

from shardfold.dialect.bindings import ir, make_context, passmanager

PROPAGATION = "sdy-propagation-pipeline"
TO_LOCAL_SHAPES = (
    f"inline, {PROPAGATION},"
    "func.func(sdy-insert-explicit-reshards{enable-full-version=true}, sdy-reshard-to-collectives),"
    "sdy-convert-global-to-local, sdy-drop-sharding-and-mesh"
)


def run_pipeline(module: ir.Module, pipeline: str = PROPAGATION, *, verify: bool) -> None:
    manager = passmanager.PassManager.parse(f"builtin.module({pipeline})", module.context)
    manager.enable_verifier(verify)
    manager.run(module.operation)


if __name__ == "__main__":
    parsed = ir.Module.parse(Path(sys.argv[1]).read_text(encoding="utf-8"), make_context())
    run_pipeline(parsed, verify=True)  # after each pass, as sdy-opt does
    print(parsed)
