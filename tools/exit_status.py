"""How both commands end: with a message and a status, never a traceback."""

import os
import signal
import sys
from collections.abc import Callable

from shardfold.dialect.diagnostics import ShardfoldError

FAILURE = 1
_KILLED_BY = 128  # as shells report a signal


def exit_status_of(command: Callable[[], int | None]) -> int:
    """Runs a command, and reports what stops it. With SHARDFOLD_TRACEBACK set, our own bugs are raised."""
    # As an exception, a request to stop lets a half-written output be removed.
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(_KILLED_BY + number))
    try:
        status = command() or 0
        sys.stdout.flush()
        return status
    except ShardfoldError as error:
        print(error, file=sys.stderr)
    except BrokenPipeError:
        return _KILLED_BY + signal.SIGPIPE
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
    except Exception as error:
        if os.environ.get("SHARDFOLD_TRACEBACK"):
            raise
        print(f"error: a bug in shardfold: {error!r}\nnote: SHARDFOLD_TRACEBACK=1 shows where", file=sys.stderr)
    finally:
        signal.signal(signal.SIGTERM, previous)
        _flush_or_discard()
    return FAILURE


def _flush_or_discard() -> None:
    """Python flushes once more as it exits, and would complain of what a closed pipe or a full disk left over."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
