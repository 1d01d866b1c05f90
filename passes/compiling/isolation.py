"""Calls a function in a process of its own, since XLA aborts on some modules."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from shardfold.dialect.diagnostics import ShardfoldError

Answer = TypeVar("Answer")


def call_isolated(function: Callable[..., Answer], *arguments: Any, timeout_seconds: float | None = None) -> Answer:
    """The function, its arguments and its answer are pickled. JAX opens no accelerator there.

    Raises:
        ShardfoldError: The function raised one, or its process died.
        subprocess.TimeoutExpired: It took too long.
    """
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    request = pickle.dumps((function, arguments))
    child = subprocess.run(command, input=request, capture_output=True, env=environment, timeout=timeout_seconds)
    if child.returncode:
        raise ShardfoldError(f"XLA crashed on the module: {fatal_line(child.stderr, child.returncode)}")
    answer, error = pickle.loads(child.stdout)
    if error is not None:
        raise ShardfoldError(error)
    return cast(Answer, answer)


def fatal_line(stderr: bytes, status: int) -> str:
    lines = stderr.decode(errors="replace").strip().splitlines() or [f"status {status}"]
    return next((line for line in lines if line.startswith(("F0", "F1", "LLVM ERROR"))), lines[-1])


def serve() -> None:
    # Whatever XLA prints must stay out of the answer.
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as channel:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump((function(*arguments), None), channel)
        except ShardfoldError as error:
            pickle.dump((None, error.args[0]), channel)
