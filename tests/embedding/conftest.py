import pytest

from primitives import ConcatDesc, ReorderDesc, get_engine, get_num_threads, set_num_threads
from tests.embedding.toys import ToyEngine


@pytest.fixture(params=["cpu", "reference", "toy"])
def any_engine(request):
    """The host engines, and one whose memory is on a device."""
    return ToyEngine() if request.param == "toy" else get_engine(request.param)


@pytest.fixture
def registry(monkeypatch):
    """Implementations that a test registers are gone afterwards."""
    for operation in ConcatDesc, ReorderDesc:
        monkeypatch.setattr(operation, "implementations", operation.implementations)


@pytest.fixture
def four_threads():
    before = get_num_threads()
    set_num_threads(4)
    yield
    set_num_threads(before)
