"""Settings for all tests."""

import os

from hypothesis import settings

# Otherwise IBM's client reads the source of the whole call stack at each request.
os.environ["USAGE_DATA_OPT_OUT"] = "True"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
