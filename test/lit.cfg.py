"""Runs each .mlir file under test/, with the commands installed beside the Python that runs lit."""

import os
import sys
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit provides it

config.name = "shardfold"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs", "data", "support"]
config.test_source_root = str(Path(__file__).parent)

# Removed when lit exits, so that runs neither litter the tree nor disturb each other.
scratch = tempfile.TemporaryDirectory(prefix="shardfold-lit-")
lit.scratch_directory = scratch
config.test_exec_root = scratch.name

config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), config.environment["PATH"]])
if "PYTHONPATH" in os.environ:
    config.environment["PYTHONPATH"] = os.environ["PYTHONPATH"]
config.substitutions.append(("%python", sys.executable))
config.substitutions.append(("%examples", str(Path(__file__).parent.parent / "examples")))
# For tests that depend on what jaxlib's own passes do: `REQUIRES: jaxlib-0.12.2`.
config.available_features.add(f"jaxlib-{version('jaxlib')}")
