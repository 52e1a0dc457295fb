import math

import pytest

from primitives.oneshot import triggers


@pytest.fixture(params=["unplanned", "planned"])
def planned(request, monkeypatch):
    """Whether every job that asks for a plan gets one at once. Otherwise none ever does."""
    monkeypatch.setattr(triggers, "_PRICE", -math.inf if request.param == "planned" else math.inf)
    triggers.trigger.cache_clear()
    yield request.param == "planned"
    triggers.trigger.cache_clear()
