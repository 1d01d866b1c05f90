"""A long-lived process to call functions in, since XLA aborts on some modules and starting it takes seconds."""

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from shardfold.passes.compiling.isolation import fatal_line

T = TypeVar("T")


class CallError(Exception):
    """The call raised, killed its process or took too long. The message is one line."""


class Worker:
    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115  (closed by `close`)
        self._process: Any = None

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        if self._process is None:
            self._start()
        self._connection.send((function, arguments))
        if not self._connection.poll(self._timeout_seconds):
            self._stop()
            raise CallError(f"no answer within {self._timeout_seconds:g} s")
        try:
            answer: T | CallError = self._connection.recv()
        except EOFError:
            status = self._stop()
            raise CallError(f"abort: {fatal_line(Path(self._log.name).read_bytes(), status)}") from None
        if isinstance(answer, CallError):
            raise answer
        return answer

    def close(self) -> None:
        if self._process:
            self._stop()
        self._log.close()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, self._log.name), daemon=True)
        self._process.start()
        other_end.close()

    def _stop(self) -> int:
        process, self._process = self._process, None
        self._connection.close()
        process.kill()
        process.join()
        return int(process.exitcode)


def _serve(connection: Connection, log: str) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    while True:
        function, arguments = connection.recv()
        os.ftruncate(2, 0)
        try:
            connection.send(function(*arguments))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = str(error).partition("\n")[0]
            connection.send(
                CallError(f"{type(error).__name__}: {message} ({Path(frame.filename).name}:{frame.lineno})")
            )
