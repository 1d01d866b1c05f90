"""The entry points of both commands. Build systems run them once per file, so they start and end quickly."""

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


def _launch(module: str) -> NoReturn:
    # What a run builds lives to its end, so collecting garbage and tearing down would only take time.
    gc.disable()
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from among the imports
    _import_bindings_without_numpy()
    from shardfold.tools.exit_status import exit_status_of

    run = import_module(module).run
    signal.signal(signal.SIGINT, on_interrupt)
    os._exit(exit_status_of(lambda: run(sys.argv[1:])))


def shardfold() -> NoReturn:
    _launch("shardfold.tools.cli.run")


def shardfold_opt() -> NoReturn:
    _launch("shardfold.tools.opt.run")
