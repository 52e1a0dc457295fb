import math

import pytest

from primitives.oneshot import ledger


@pytest.fixture(params=["unplanned", "planned"])
def planned(request, monkeypatch):
    """Whether every job that asks for a plan gets one at once. Otherwise none ever does."""
    monkeypatch.setattr(ledger, "_PRICE", -math.inf if request.param == "planned" else math.inf)
    ledger.account.cache_clear()
    yield request.param == "planned"
    ledger.account.cache_clear()
