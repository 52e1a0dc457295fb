"""Quantizations are values, and hold only numbers that arithmetic can use."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import primitives
from memory import Quantization


def test_every_spelling_of_the_same_numbers_is_equal():
    quant = Quantization((0.5, 2.0), 3, axis=1)
    for other in (
        Quantization([0.5, 2], 3.0, np.int64(1)),
        Quantization(np.array([0.5, 2], ml_dtypes.bfloat16), np.uint8(3), 1),
        Quantization(np.array([0.5, 2]).reshape(1, 2, 1, 1), 3, 1),
        pickle.loads(pickle.dumps(quant)),
    ):
        assert (other, hash(other)) == (quant, hash(quant))
    assert Quantization(np.array([0.25])) == Quantization(0.25)
    assert primitives.Quantization is Quantization


def test_it_does_not_follow_the_array_that_it_was_given():
    scales = np.array([1.0, 2.0])
    quant = Quantization(scales, axis=0)
    scales[:] = 0
    assert quant.scale == (1.0, 2.0)
    with pytest.raises(AttributeError):
        quant.scale = 3.0


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((0.0,), ValueError, "scale is zero"),
        (([1, -0.0], 0, 0), ValueError, r"scale\[1\] is zero"),
        ((np.inf,), ValueError, "scale is not finite: inf"),
        (([1, 2, np.nan], 0, 0), ValueError, r"scale\[2\] is not finite: nan"),
        ((1, np.nan), ValueError, "zero_point is not finite"),
        (([1, 2],), ValueError, "scale has 2 values, so it needs an axis"),
        ((np.ones((2, 2)), 0, 0), ValueError, r"scale has shape \(2, 2\)"),
        ((1j,), TypeError, "scale must be a real number"),
        ((1, "3"), TypeError, "zero_point must be a real number"),
        ((None,), TypeError, "scale must be a real number"),
        ((1, 0, 1.0), TypeError, "axis must be an integer"),
    ],
)
def test_a_bad_value_is_refused_by_name(arguments, error, cause):
    with pytest.raises(error, match=cause):
        Quantization(*arguments)
