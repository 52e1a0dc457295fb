"""Arrays as users have them: masked, big-endian, in records, mapped, and of other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from memory import Memory, MemoryDesc, Quantization
from memory.interop import _exchange
from primitives import ReorderDesc, cache, concatenate, reorder, stack, stack_padded

X = np.arange(12, dtype=np.float32).reshape(3, 4)
COPY = ReorderDesc(MemoryDesc((3, 4), "f32"), MemoryDesc((3, 4), "f32")).init().build()
READERS = {
    "reorder": lambda x: reorder(x, "ba"),
    "reorder of rows": lambda x: reorder(list(x), None),
    "stack_padded": lambda x: stack_padded([X, x])[1],
    "stack_padded of rows": lambda x: stack_padded([list(x)])[0],
    "execute": lambda x: COPY.execute(x, np.empty_like(X)),
    "a Memory": Memory.from_array,
    "a buffer": lambda x: Memory(COPY.pd.dst, x),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_masked_element_is_refused_with_the_remedy(reader):
    with pytest.raises(ValueError, match=r"masked elements.*filled"):
        READERS[reader](np.ma.masked_equal(X, 5))
    assert_array_equal(READERS[reader](np.ma.array(X, mask=X < 0)), X)


def test_nor_is_one_a_scale_a_fill_or_a_destination():
    masked = np.ma.masked_equal(X.copy() + 1, 5)
    for call in (
        lambda: Quantization(masked[1], axis=0),
        lambda: stack_padded([X], fill=np.ma.masked),
        lambda: reorder(X, None, out=masked),
    ):
        with pytest.raises(ValueError, match="masked elements"):
            call()
    assert_array_equal(masked.data, X + 1)


def packed_field(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


@pytest.mark.parametrize("dtype", [">f4", ">i2", ">u8", ">c8", "<f8"])
@pytest.mark.parametrize("stored", [np.asarray, np.transpose, packed_field])
def test_other_byte_orders_and_packed_fields_give_their_values(dtype, stored):
    x = stored(X.astype(dtype))
    native = x.astype(x.dtype.newbyteorder("="))
    assert_array_equal(reorder(x, "ba"), native, strict=True)
    assert_array_equal(stack_padded([x, x[:1]])[0], native, strict=True)


@pytest.mark.parametrize(
    ("x", "remedy"),
    [
        (X.astype("M8[s]"), r"x.view\('int64'\)"),
        (np.zeros((3, 4), "i2,u1"), r"one field at a time, as x\['f0'\]"),
        (X.astype(object), "x.astype"),
    ],
)
def test_a_type_that_cannot_be_moved_says_what_to_do(x, remedy):
    for call in lambda: reorder(x, None), lambda: stack_padded([x]):
        with pytest.raises(ValueError, match=remedy):
            call()


@pytest.mark.parametrize(
    ("out", "remedy"), [(X.astype(">f4"), "byte order"), (packed_field(X), "copy")]
)
def test_such_an_out_is_refused_and_not_swapped_for_a_copy(out, remedy):
    with pytest.raises(ValueError, match=remedy):
        reorder(X, None, out=out)


def lender(module):
    """A class of that module, whose capsules have no flags."""

    def __init__(self, x):
        self.x, self.__dlpack_device__ = x, x.__dlpack_device__

    members = {"__init__": __init__, "__dlpack__": lambda self: self.x.__dlpack__()}
    return type("Array", (), members | {"__module__": module})


@pytest.mark.parametrize("module", ["jaxlib._jax", "jax", "tensorflow.python.framework.ops"])
def test_an_immutable_librarys_array_is_no_destination(module):
    class Derived(lender(module)):
        pass

    for z in lender(module)(np.zeros_like(X)), Derived(np.zeros_like(X)):
        for call in (
            lambda z: concatenate([X[:1], X[1:]], out=z),
            lambda z: stack(list(X), out=z),
            lambda z: stack_padded(X, out=z),
            lambda z: reorder(X, None, out=z),
            lambda z: COPY.execute(X, z),
        ):
            with pytest.raises(ValueError, match="read-only"):
                call(z)
        assert not np.asarray(reorder(z, None)).any()


def test_other_capsules_without_flags_stay_writable():
    z = lender("jaxtyping")(np.zeros_like(X))
    assert concatenate([X[:1], X[1:]], out=z) is z
    assert_array_equal(z.x, X)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_a_negative_stride_may_come_as_unsigned_bytes(bits):
    x = X.astype(f"f{bits // 8}")[::-1, ::-2]
    strides = tuple([(2**64 + stride) // x.itemsize for stride in x.strides])
    capsule = _exchange.make_capsule(x, x.ctypes.data, (1, 0), (2, bits, 1), x.shape, strides, 0)
    assert_array_equal(Memory.from_array(capsule), x)


class Column:
    """Offers its values as a pandas Series does."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def mapped(x, folder):
    mapping = np.memmap(folder / str(id(x)), x.dtype, "w+", shape=x.shape)
    mapping[...] = x
    return mapping


KINDS = {
    "a column": lambda x, _: Column(x),
    "a Series": lambda x, _: pytest.importorskip("pandas").Series(x),
    "a memmap": mapped,
    "a subclass": lambda x, _: x.view(type("Plain", (np.ndarray,), {})),
    "dates": lambda x, _: x.astype("M8[ms]"),
    "durations": lambda x, _: x.astype("m8[s]"),
    "strings": lambda x, _: x.astype("S4"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_an_array_underneath_reaches_the_kernels(kind, tmp_path, planned, monkeypatch):
    values = [np.arange(50_000) + i for i in range(3)]
    arrays = [KINDS[kind](x, tmp_path) for x in values]
    wanted = np.stack(arrays, 1), np.concatenate(arrays)
    cache.clear()
    with monkeypatch.context() as without_numpy:
        without_numpy.setattr(np, "stack", None), without_numpy.setattr(np, "concatenate", None)
        got = stack(arrays, 1), concatenate(arrays)
    assert cache.info().misses == planned
    for ours, theirs in zip(got, wanted, strict=True):
        assert (type(ours), ours.strides, ours.flags.owndata) == (
            type(theirs),
            theirs.strides,
            True,
        )
        assert_array_equal(ours, theirs, strict=True)


TYPES = ["M8[s]", "M8[1000ms]", "M8[D]", "m8[s]", "m8[Y]", ">M8[s]", "S3", "S5", "U2", "i8"]


@pytest.mark.parametrize("dtype", [None, "M8", "M8[s]", "m8[s]", "S", "S3", "U"])
@pytest.mark.parametrize("first", TYPES)
def test_units_and_lengths_follow_numpy(first, dtype):
    def outcome(join, second):
        try:
            result = join([np.arange(4).astype(t) for t in (first, second)], dtype=dtype)
        except Exception as error:
            return type(error)
        return result.dtype.str, result.tobytes()

    for second in TYPES:
        assert outcome(concatenate, second) == outcome(np.concatenate, second), second


def test_another_library_gets_only_the_keywords_that_were_used():
    class Duck:
        def __array_function__(self, function, types, args, kwargs):
            return len(args), kwargs

    assert concatenate([Duck()]) == stack([X, Duck()], 0) == (1, {})
    assert stack([Duck()], 1, dtype=int) == (1, {"axis": 1, "dtype": int})
