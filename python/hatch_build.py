"""Compiles the engine's hot modules with mypyc, and lays out an editable install.

The compiled modules are only faster. Without a C compiler, or with SHARDFOLD_COMPILE=0, the same source is interpreted.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_LAYERS = ("dialect", "passes", "tools")
# Those that do something for every op. Their classes cannot be subclassed or copied by interpreted code.
_HOT_MODULES = {
    "dialect": "signature value_type",
    "passes/cost": "fusion",
    "passes/cost/memory": "assignment order",
    "passes/cost/timing": "jobs scheduler step",
    "passes/graph": "edges editing functions no_ops nodes outline reader twins writer",
    "passes/partitioning": "context gathers islands trace",
    "passes/partitioning/emitting": "instructions tasks",
    "passes/partitioning/lowering": "operations scopes sums walker",
    "passes/planning": "assignment choices folding variables",
    "passes/shardy": "inlined_order xla_view",
    "passes/shardy/exporting": "boundaries calls cleanup reshards",
    "passes/shardy/importing": "calls constants constraints",
    "passes/shardy/propagation": "driver network projection stepper strategies",
}
_SETUP = """
import sys, mypyc.build, setuptools
flags = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
extensions = mypyc.build.mypycify(flags + sys.argv[1:], opt_level="2", debug_level="0", group_name="shardfold.engine")
setuptools.setup(ext_modules=extensions, packages=[], script_args=["build_ext", "--build-lib", "compiled"])
"""


class BuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # interpreted, as an extension would hide edits to its source
            self._link_layers()
        elif os.environ.get("SHARDFOLD_COMPILE") != "0" and (compiled := self._compile(Path(self._scratch.name))):
            build_data.update(pure_python=False, infer_tag=True, force_include=compiled)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _compile(self, scratch: Path) -> dict[str, str]:
        """Maps each extension's file to its place in the wheel."""
        for layer in _LAYERS:
            shutil.copytree(Path(self.root, layer), scratch / "shardfold" / layer)
        (scratch / "shardfold" / "__init__.py").touch()
        sources = [f"shardfold/{folder}/{name}.py" for folder, names in _HOT_MODULES.items() for name in names.split()]
        if subprocess.run([sys.executable, "-c", _SETUP, *sources], cwd=scratch).returncode:
            self.app.display_warning("shardfold's engine could not be compiled, and will run at about half the speed")
            return {}
        files = (scratch / "compiled").rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}")
        return {str(file): file.relative_to(scratch / "compiled").as_posix() for file in files}

    def _link_layers(self) -> None:
        """Type checkers follow symlinks, but not an import hook that maps folders."""
        for layer in _LAYERS:
            link = Path(self.root, "python", "shardfold", layer)
            if not link.is_symlink():
                link.symlink_to(Path("..", "..", layer), target_is_directory=True)
