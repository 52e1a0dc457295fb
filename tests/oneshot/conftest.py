import math

import pytest

from primitives.oneshot import accounts


@pytest.fixture(params=["unplanned", "planned"])
def planned(request, monkeypatch):
    """Whether every job that asks for a plan gets one at once. Otherwise none ever does."""
    monkeypatch.setattr(accounts, "_PRICE", -math.inf if request.param == "planned" else math.inf)
    accounts.account.cache_clear()
    yield request.param == "planned"
    accounts.account.cache_clear()
