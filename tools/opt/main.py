"""The entry point of `shardfold-opt`. Build systems run it once per file, so it starts and ends quickly."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn


def _import_bindings_without_numpy() -> None:
    """MLIR imports numpy, if it can, for builders that we never call. That is a third of our start-up."""
    if "numpy" not in sys.modules:
        sys.modules["numpy"] = None  # type: ignore[assignment]
        import_module("shardfold.dialect.bindings")
        del sys.modules["numpy"]


def main() -> NoReturn:
    # What a run builds lives to its end, so collecting garbage and tearing down would only take time.
    gc.disable()
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from among the imports
    _import_bindings_without_numpy()
    from shardfold.tools.exit_status import exit_status_of
    from shardfold.tools.opt.run import run

    signal.signal(signal.SIGINT, on_interrupt)
    os._exit(exit_status_of(lambda: run(sys.argv[1:])))
