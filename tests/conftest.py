"""Fixtures and settings for every test.

Hypothesis is seeded, so a run repeats. `PRIMITIVES_TEST_EXAMPLES=2000` makes it search longer.
"""

import os

import pytest
from hypothesis import HealthCheck, settings

from primitives import get_engine

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("PRIMITIVES_TEST_EXAMPLES", "60")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["cpu", "reference"])
def engine(request):
    """Each host engine in turn."""
    return get_engine(request.param)
