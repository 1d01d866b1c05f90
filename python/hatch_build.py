"""Makes the top-level folders importable as parts of `shardfold` in an editable install."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LinkLayers(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Type checkers follow symlinks, but not an import hook that maps folders.
        if version == "editable":
            for layer in ("dialect", "passes", "tools"):
                link = Path(self.root, "python", "shardfold", layer)
                if not link.is_symlink():
                    link.symlink_to(Path("..", "..", layer), target_is_directory=True)
