"""`fuse`: its arguments, its results, and when it traces and plans."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import einops
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primitives
from memory import Memory, MemoryDesc
from primitives import fuse, reorder
from primitives.oneshot import fusing
from tests.model import assert_same, unpack

X = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Counted:
    """A function that counts how often it has seen stand-ins, and how often arrays."""

    def __init__(self, function):
        self.function, self.traces, self.runs = function, 0, 0

    def __call__(self, x, *args, **kwargs):
        self.runs += type(x) is np.ndarray
        self.traces += type(x) is not np.ndarray
        return self.function(x, *args, **kwargs)


@fuse
def prepare(image):
    """Crop, swap the channels, normalise."""
    x = image[16:48, 16:48, ::-1].astype(np.float32)
    return ((x / 255 - MEAN) / STD).transpose(2, 0, 1)


def image(height, width):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


def test_it_keeps_the_functions_name_and_pickles_by_it():
    assert (prepare.__name__, prepare.__doc__) == ("prepare", "Crop, swap the channels, normalise.")
    assert pickle.loads(pickle.dumps(prepare)) is prepare
    assert_array_equal(pickle.loads(pickle.dumps(fuse(np.flip)))(X, 1), X[:, ::-1])


def test_results_are_new_and_row_major_however_they_were_made():
    function = fuse(lambda x: (x, x.T, {"both": [x[0], x[0]], "count": len(x)}))
    for x in X, X[:3], X[:3], X[:2], X[:1]:
        same, turned, rest = function(x)
        results = same, turned, *rest["both"]
        assert rest["count"] == len(x)
        for i, (got, expected) in enumerate(zip(results, (x, x.T, x[0], x[0]), strict=True)):
            assert_array_equal(got, expected, strict=True)
            assert (got.flags.c_contiguous, got.flags.writeable) == (True, True)
            assert not any(np.shares_memory(got, y) for y in (x, *results[:i]))


def test_constants_are_keyed_by_type_and_value():
    function = fuse(lambda x, k, *, parts=(slice(None),): x[parts] * k if k is not True else -x)
    for _ in range(3):
        for k in 1, 1.0, True, 0.0, -0.0, np.float64(1), np.float32(1):
            assert_same(function(X, k), X * k if k is not True else -X)
            assert_same(
                function(k=k, x=X, parts=(0, slice(1, 3))),
                function.__wrapped__(X, k, parts=(0, slice(1, 3))),
            )
    with pytest.raises(TypeError, match="cannot be a set"):
        function(X, {1})


def test_a_slice_is_keyed_by_the_values_of_its_bounds():
    function = fuse(lambda x, rows: x[rows])
    for first in 0, 1, 0, 1:
        assert_same(function(X, slice(np.array(first), np.array(first + 2))), X[first : first + 2])


def test_a_captured_array_is_never_returned_itself():
    zeros = np.zeros(3)
    function = fuse(lambda x: (x.T, zeros, np.int64(3)))
    for n in 4, 3, 2, 1:
        _, result, number = function(X[:n])
        assert not np.shares_memory(result, zeros)
        assert type(number) is np.int64


def test_a_repeated_call_traces_once_and_reads_its_operands_anew():
    counted = Counted(lambda x, mean: x - mean)
    function = fuse(counted)
    for k in range(5):
        assert_same(function(X, mean := np.full(6, k, "f")), X - mean)
    assert (counted.traces, counted.runs) == (1, 0)


def test_crops_of_ever_new_images_trace_and_plan_once():
    counted, batch = Counted(prepare.__wrapped__), np.empty((40, 3, 32, 32), np.float32)
    function, images = fuse(counted), [image(50 + n % 7, 50 + n) for n in range(40)]
    primitives.cache.clear()
    for x, out in zip(images, batch, strict=True):
        assert function(x, out=out) is out
    assert (counted.traces, counted.runs) == (1, 0)
    assert primitives.cache.info().misses <= 1
    assert_same(batch, np.stack([counted.function(x) for x in images]))
    assert_same(function(small := image(40, 40)), counted.function(small))


def test_crops_that_depend_on_the_shape_or_on_constants_plan_once_too():
    def centre(x, top):
        left = x.shape[1] // 2
        return x[top : top + 17, left - 9 : left + 9].T

    function = fuse(counted := Counted(centre))
    primitives.cache.clear()
    for n in range(30):
        assert_same(function(x := image(60, 30 + n), n), centre(x, n))
    assert (primitives.cache.info().misses, counted.runs) == (1, 0)


def test_what_never_recurs_goes_to_numpy_and_the_cache_is_bounded():
    function = fuse(counted := Counted(lambda x, k: x.T * k))
    primitives.cache.clear()
    for k in range(2, 1000):
        assert_same(function(X, k), X.T * k)
    assert primitives.cache.info().misses == 1
    assert counted.traces < 30
    assert len(function._traces) <= fusing._KEPT
    runs = counted.runs
    function(X, 999), function(X, 999)
    assert counted.runs == runs


def test_not_even_numpy_may_write_a_source():
    def function(x):
        if len(x) < 4:
            x[0] = 0
        return x

    (fused := fuse(function))(X)
    for n in 3, 2, 1:
        with pytest.raises((TypeError, ValueError), match=r"in place|read-only"):
            fused(x := X[:n].copy())
        assert_same(x, X[:n])


def test_out_may_overlap_a_source_or_be_several_or_strided():
    roll, halves = fuse(lambda x: np.roll(x, 1, 0)), fuse(lambda x: np.split(x, 2))
    for n in 4, 4, 3, 2:
        x = X[:n].copy()
        assert roll(x, out=x) is x
        assert_same(x, np.roll(X[:n], 1, 0))
    x = X.copy()
    halves(x, out=[x[2:], x[:2]])
    assert_same(x, np.roll(X, 2, 0))
    assert_same(roll(X, out=np.empty((6, 5, 4), "f").T[::-1]), np.roll(X, 1, 0))


@pytest.mark.parametrize(
    ("out", "error", "complaint"),
    [
        (np.zeros((1, 6, 5, 4), "f"), ValueError, r"out has shape \(1, 6, 5, 4\), but the result"),
        (np.zeros((6, 5, 4)), ValueError, "out has type float64, but the result has float32"),
        (np.broadcast_to(np.float32(0), (6, 5, 4)), ValueError, "out is read-only"),
        ([np.zeros(1)] * 2, ValueError, "out has 2 arrays, but the function has 1 results"),
        ("out", TypeError, "out must be"),
    ],
)
def test_an_out_that_does_not_suit_is_refused(out, error, complaint):
    function = fuse(np.transpose)
    for _ in range(2):
        with pytest.raises(error, match=complaint):
            function(X, out=out)
        function(X)


def test_sources_come_in_lists_in_any_layout_and_may_be_blocked():
    function = fuse(lambda parts, axis: np.concatenate(parts, axis).T)
    expected = np.concatenate([X, X], 1).T
    odd = np.zeros(X.shape, [("a", "u1"), ("x", ">f4")])["x"]
    odd[...] = X
    for other in X, np.asfortranarray(X), Memory.from_array(X), odd, X.view(np.recarray), X:
        assert_same(function([X, other], 1), expected)
    assert_same(unpack(function((X, reorder(X, "aBc4b")), 1)), expected)
    out = Memory(MemoryDesc(expected.shape, "f32", "aBc8b"))
    assert function([X, X], 1, out=out) is out
    assert_same(unpack(out), expected)


def test_einops_traces_as_users_import_it():
    for function, arguments, lengths in [
        (einops.rearrange, (X, "b h (w k) -> (k b) h w"), {"k": 2}),
        (einops.rearrange, ([X, -X], "n b h w -> b (h n) w"), {}),
        (einops.repeat, (X, "b h w -> b (h k) n w"), {"k": 2, "n": 3}),
    ]:
        assert_same(fuse(function)(*arguments, **lengths), function(*arguments, **lengths))
    packed, shapes = fuse(einops.pack)([X, X[:, 0]], "b * w")
    assert_same(packed, np.concatenate([X, X[:, :1]], 1))
    assert shapes == [(5,), ()]
    with pytest.raises(TypeError, match="cannot fuse sum"):
        fuse(einops.reduce)(X, "b h w -> b", "sum")


def test_fused_functions_nest_and_serve_as_methods():
    class Layer:
        @fuse
        def forward(self, x):
            return primitives.concatenate([prepare(x), prepare(x[::-1])])

    x = image(60, 70)
    expected = [prepare.__wrapped__(y) for y in (x, x[::-1])]
    assert_same(Layer().forward(x), np.concatenate(expected))


def test_a_stand_in_does_not_outlive_its_call():
    kept = []
    fuse(lambda x: kept.append(x) or x)(X)
    for function in lambda x: kept[0], lambda x: np.stack([x, kept[0]]):
        with pytest.raises(TypeError, match="kept from another call"):
            fuse(function)(X)


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")
    function = fuse(lambda x: x.T.astype(ml_dtypes.bfloat16))
    for n in 4, 4, 3, 2:
        x = torch.from_numpy(X[:n])
        assert torch.equal(function(x), x.permute(2, 1, 0).bfloat16())
    out = torch.empty(6, 5, 2, dtype=torch.bfloat16)
    assert function(x, out=out) is out
    assert torch.equal(out, function(x))
    with pytest.raises(ValueError, match="grad"):
        function(torch.ones(3, requires_grad=True))


def test_threads_may_call_at_once():
    def work(seed):
        images = [image(50 + seed, 50 + n) for n in range(30)]
        return all(np.array_equal(prepare(x), prepare.__wrapped__(x)) for x in images)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(8)))


def test_a_numpy_scalar_is_a_constant_though_it_may_speak_dlpack():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    head = primitives.fuse(lambda x, n: x[:n].T)
    for n in np.int64(1), np.int64(2):
        assert np.array_equal(head(x, n), x[:n].T)
