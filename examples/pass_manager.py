"""Runs shardfold's passes between native ones, in one MLIR pass manager."""

from pathlib import Path

from jaxlib.mlir.passmanager import PassManager

import shardfold


def main():
    module = shardfold.load(Path(__file__).with_name("mlp.mlir"))
    with module.context:
        passes = PassManager.parse("builtin.module(inline, cse)")
        shardfold.add_passes(passes, "shardfold-propagate")
        passes.add("symbol-dce")
        # Last, as XLA ignores the shardings that the other passes read and write.
        shardfold.add_passes(passes, "shardfold-export-xla")
        passes.run(module.operation)
    print(module)


if __name__ == "__main__":
    main()
