"""`take` has NumPy's results and errors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primitives
from memory import Memory
from primitives import take

TABLE = np.arange(50 * 40 * 30, dtype=np.float32).reshape(50, 40, 30)
MANY = np.random.default_rng(0).integers(-30, 30, (40, 75))

pytestmark = pytest.mark.usefixtures("planned")


@pytest.mark.parametrize("axis", [None, 0, np.int8(1), -1])
@pytest.mark.parametrize(
    "table", [TABLE, TABLE.T[::-1], TABLE.astype("U2"), TABLE[:, ::-1].astype("i1")]
)
def test_any_indices_along_any_axis(table, axis):
    for indices in (
        MANY[:8],
        MANY[:4].T.astype("i1"),
        abs(MANY[0]).astype("u8") % 30,
        MANY[0].tolist(),
        3,
        [],
        MANY[:0],
        MANY[:2] > 0,
    ):
        got, expected = take(table, indices, axis), np.take(table, indices, axis)
        assert_array_equal(got, expected, strict=True)
        assert type(got) is type(expected)


@pytest.mark.parametrize("mode", ["wrap", "clip"])
def test_the_other_modes(mode):
    indices = MANY[:4] * 1000 // 99
    assert_array_equal(take(TABLE, indices, 1, mode=mode), np.take(TABLE, indices, 1, mode=mode))


@pytest.mark.parametrize(
    "arguments",
    [
        (MANY[:4] * 2, 0),
        (MANY[:4] + 0.5, 0),
        (MANY, 3),
        (MANY[:4], 0, np.zeros(3)),
        (MANY[:4], 0, None, "skip"),
        (MANY[0], 0.5),
    ],
)
def test_its_errors_are_numpys(arguments):
    with pytest.raises((IndexError, TypeError, ValueError)) as numpys:
        np.take(TABLE, *arguments)
    with pytest.raises(numpys.type):
        take(TABLE, *arguments)


def test_out_may_be_the_table_and_tensors_are_inputs():
    x, order = TABLE.copy(), np.arange(50)[::-1]
    assert take(x, order, 0, x) is x
    assert_array_equal(x, TABLE[::-1])
    out = Memory.from_array(x)
    assert take(Memory.from_array(TABLE), Memory.from_array(order[::-1]), 0, out) is out
    assert_array_equal(x, TABLE)


def test_it_plans_once_for_each_doubling(planned):
    primitives.cache.clear()
    for n in range(129, 513, 7):
        assert_array_equal(take(TABLE, MANY.ravel()[:n], 0), TABLE[MANY.ravel()[:n]])
    assert primitives.cache.info().misses == 2 * planned
