"""Settings for the whole suite."""

import os
import sysconfig

from hypothesis import settings

# jax reads these when it starts its back end, and the commands that tests run inherit them.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

# Tests run the commands by name, also from a virtual environment that is not activated.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

# The same examples on every run and machine, however slow it is.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = ["lit.cfg.py"]
