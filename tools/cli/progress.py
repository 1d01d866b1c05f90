"""Shows what a long search is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def showing_progress() -> Iterator[Callable[[str], object]]:
    """A spinner on a terminal, which leaves no trace. Logs and pipes get nothing."""
    if not sys.stderr.isatty():
        yield lambda message: None
        return
    from rich.console import Console

    with Console(stderr=True).status("reading") as status:
        yield status.update
