"""Tells which annotations a module has, from its top level alone where that is possible."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardfold.dialect.bindings import ir


def normalize(module: ir.Operation) -> None:
    with normalized(module):
        pass


@contextmanager
def normalized(module: ir.Operation) -> Iterator[None]:
    yield
