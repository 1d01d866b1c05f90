"""Errors and warnings about users' input, and the places they point at."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shardfold.dialect.bindings import ir

# What MLIR calls a buffer that it was handed as text.
UNNAMED_FILE = "-"
_OP_DUMP = "see current operation:"


def printable(text: str) -> str:
    """Spells out control characters, with which a name in a module could drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


class Place(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


def places_of(location: ir.Location) -> Iterator[Place]:
    """The file positions in a location, innermost call first."""
    # The round trip gives a diagnostic's location its concrete class.
    pending: list[Any] = [ir.Location.from_attr(location.attr, location.context)]
    while pending:
        part = pending.pop()
        if isinstance(part, ir.FileLineColLoc):
            yield Place(part.filename, part.start_line, part.start_col)
        elif isinstance(part, ir.CallSiteLoc):
            pending += [part.caller, part.callee]
        elif isinstance(part, ir.NameLoc):
            pending.append(part.child_loc)
        elif isinstance(part, ir.FusedLoc):
            pending += reversed(part.locations)


def place_of(location: ir.Location | None) -> Place | None:
    return next(places_of(location), None) if location is not None else None


class Diagnostic(NamedTuple):
    severity: str  # error, warning, note or remark
    message: str
    place: Place | None = None
    notes: tuple["Diagnostic", ...] = ()

    @classmethod
    def from_mlir(cls, reported: Any) -> "Diagnostic":
        """Copies an `ir.Diagnostic` or `ir.DiagnosticInfo`."""
        # MLIR attaches the whole op to each of its errors, which for a function can be megabytes.
        notes = tuple(cls.from_mlir(note) for note in reported.notes if not note.message.startswith(_OP_DUMP))
        return cls(reported.severity.name.lower(), reported.message, place_of(reported.location), notes)

    def in_file(self, name: str) -> "Diagnostic":
        """Names the file that the unnamed buffer was read from."""
        place = self.place._replace(file=name) if self.place and self.place.file == UNNAMED_FILE else self.place
        return self._replace(place=place, notes=tuple(note.in_file(name) for note in self.notes))

    def __str__(self) -> str:
        heading = f"{self.place}: " if self.place else ""
        return "\n".join([printable_lines(f"{heading}{self.severity}: {self.message}"), *map(str, self.notes)])


class ShardfoldError(Exception):
    """The input or an option is invalid, unsupported or past a limit."""

    def __init__(self, message: str, where: ir.Location | Place | None = None) -> None:
        super().__init__(message)
        place = where if isinstance(where, Place) else place_of(where)
        self.diagnostics = [Diagnostic("error", message, place)]

    @classmethod
    def from_mlir(cls, error: Any) -> "ShardfoldError":
        """Converts an `ir.MLIRError`, keeping each of its diagnostics."""
        converted = cls(error.message)
        converted.diagnostics = list(map(Diagnostic.from_mlir, error.error_diagnostics)) or converted.diagnostics
        return converted

    def in_file(self, name: str) -> "ShardfoldError":
        self.diagnostics = [diagnostic.in_file(name) for diagnostic in self.diagnostics]
        return self

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ShardfoldWarning(UserWarning):
    """The result is valid, but probably not what was hoped for."""


Warn = Callable[[str, ir.Location | None], None]


def emit_warning(message: str, location: ir.Location | None) -> None:
    """A `Warn` that tells MLIR's diagnostic handlers, or Python's where it cannot, as on jaxlib 0.10.2."""
    if location is not None and hasattr(location, "emit_warning"):
        location.emit_warning(message)
    else:
        python_warning(message, location)


def python_warning(message: str, location: ir.Location | None) -> None:
    """A `Warn` that raises a `ShardfoldWarning`."""
    place = place_of(location)
    warnings.warn(printable_lines(f"{place}: {message}" if place else message), ShardfoldWarning, stacklevel=2)


def ignore_warning(message: str, location: ir.Location | None) -> None:
    """A `Warn` for runs whose warnings were or will be given by another."""
