"""Serves an editable install its compiled modules, for as long as their source is as it was when they were built.

The build hook installs this file, with the extensions beside it.
"""

import os
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

# The compiled modules, and those whose types and constants they rely on.
_FOLDERS = (
    "dialect",
    "passes/graph",
    *(f"passes/shardy/{part}" for part in ("", "exporting", "importing", "propagation")),
)


def checksum(checkout: str) -> int:
    total = 0
    for folder in _FOLDERS:
        for name in sorted(os.listdir(os.path.join(checkout, folder))):
            if name.endswith(".py"):
                with open(os.path.join(checkout, folder, name), "rb") as file:
                    total = zlib.crc32(file.read(), total)
    return total


class _Finder:
    def __init__(self, checkout: str, built_from: int) -> None:
        self._checkout, self._built_from = checkout, built_from
        self._is_current: bool | None = None  # decided once, as compiled and interpreted classes do not mix

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        path = os.path.join(os.path.dirname(__file__), name + EXTENSION_SUFFIXES[0])
        if not name.startswith("shardfold.") or not os.path.exists(path):
            return None
        if self._is_current is None:
            self._is_current = checksum(self._checkout) == self._built_from
        return ModuleSpec(name, ExtensionFileLoader(name, path), origin=path) if self._is_current else None


def install(checkout: str, built_from: int) -> None:
    sys.meta_path.insert(0, _Finder(checkout, built_from))
