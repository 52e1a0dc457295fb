import math

import pytest

from primitives.oneshot import plans


@pytest.fixture(params=["unplanned", "planned"])
def planned(request, monkeypatch):
    """Whether every job that asks for a plan gets one at once. Otherwise none ever does."""
    monkeypatch.setattr(plans, "_PRICE", -math.inf if request.param == "planned" else math.inf)
    plans.forget()
    yield request.param == "planned"
    plans.forget()
