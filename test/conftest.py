"""Settings for the whole suite."""

import os

from hypothesis import settings

# jax reads these when it starts its back end, and the commands that tests run inherit them.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

# The same examples on every run and machine, however slow it is.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = ["lit.cfg.py"]
