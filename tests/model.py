"""What the library must do, in plain NumPy. Of a descriptor it reads only the defining fields."""

import math

import numpy as np

from memory import DataType, Memory, Quantization

#: A byte that no operation has a reason to write. Repeated, it is a NaN in every float type.
POISON = 0xFF


def offsets(desc, *, padded=False):
    """Each element's offset in the buffer, as an array of the tensor's dims or its padded dims."""
    total = np.full([1] * len(desc.dims), desc.offset)
    for dim, n in enumerate(desc.dims):
        block = math.prod(size for blocked, size in desc.inner_blocks if blocked == dim)
        rest = np.arange(math.ceil(n / block) * block if padded else n)
        along, step = 0, 1
        for blocked, size in reversed(desc.inner_blocks):
            if blocked == dim:
                along, rest = along + rest % size * step, rest // size
            step *= size
        total = total + _along(along + rest * desc.strides[dim], dim, len(desc.dims))
    return total


def poisoned(desc, *, margin=0):
    """Memory in which every byte is `POISON`, as are `margin` more behind it."""
    return Memory(desc, np.full(desc.nbytes + margin, POISON, np.uint8))


def pack(values, desc):
    """Memory that holds `values`, with `POISON` in its padding and its gaps."""
    memory = poisoned(desc)
    _elements(memory.buffer, desc)[offsets(desc)] = _raw(np.asarray(values, desc.dtype.numpy))
    return memory


def unpack(memory):
    """The tensor that `memory` holds, as a new row-major array."""
    desc = memory.desc
    return _elements(memory.buffer, desc)[offsets(desc)].view(desc.dtype.numpy)


def random_values(dims, dtype, seed=0):
    """Values that fill the type: half are any bits at all, and half are small and often ties."""
    rng, dtype = np.random.default_rng(seed), DataType(dtype).numpy
    if dtype.kind == "b":
        return rng.random(dims) < 0.5
    wild = np.frombuffer(rng.bytes(math.prod(dims) * dtype.itemsize), dtype).reshape(dims)
    small = rng.integers(0 if dtype.kind == "u" else -250, 250, dims) / 2
    return np.where(rng.random(dims) < 0.5, _raw(wild), _raw(small.astype(dtype))).view(dtype)


def random_memory(desc, seed=0):
    """Random values in any layout, even one that overlaps itself. `unpack` says what they are."""
    return pack(random_values(desc.dims, desc.dtype, seed), desc)


def convert(values, dtype, src_quant=None, dst_quant=None, *, adds_zero=False):
    """`values` in another type and quantization, by the library's promised arithmetic.

    With `adds_zero`, the destination's zero point is a term even where it is 0: -0.0 becomes 0.0.
    """
    dtype = DataType(dtype).numpy
    src_scale, src_zero = _parameters(src_quant, values.ndim)
    dst_scale, dst_zero = _parameters(dst_quant, values.ndim)
    if values.dtype == dtype and (src_scale == dst_scale).all() and (src_zero == dst_zero).all():
        return values
    scaled = (src_scale != 1).any() or (dst_scale != 1).any()
    quantized = scaled or src_zero.any() or dst_zero.any()
    if values.dtype.kind in "iu" and dtype.kind in "iu" and not quantized:
        return _saturated(values, dtype)
    work = np.float64 if 8 in (values.itemsize, dtype.itemsize) else np.float32

    def computed(work):
        x = values.astype(work)
        if src_zero.any():
            x = x - src_zero.astype(work)
        if scaled:
            x = x * (src_scale.astype(work) / dst_scale.astype(work))
        if dst_zero.any() or adds_zero:
            x = x + dst_zero.astype(work)
        return x

    with np.errstate(all="ignore"):
        x, multiplier = computed(work), abs(src_scale.astype(work) / dst_scale.astype(work))
        if (lost := (multiplier == np.inf) | (multiplier < 2.0**-126)).any():
            x = np.where(lost, computed(np.float64), x)
        if dtype.kind not in "iu":
            return x.astype(dtype)
        return _saturated(np.rint(np.where(np.isnan(x), 0, x)), dtype)


def quantization_within(quant, start, dims):
    """The quantization of the box of `dims` at `start`, in a tensor that has `quant`."""
    if quant is None or quant.axis is None:
        return quant
    span = slice(start[quant.axis], start[quant.axis] + dims[quant.axis])
    parts = [v[span] if isinstance(v, tuple) else v for v in (quant.scale, quant.zero_point)]
    return Quantization(*parts, quant.axis)


def assert_same(got, expected, *, any_nan=False):
    """Two arrays are equal to the bit. With `any_nan`, as after arithmetic, a NaN is any NaN."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    wrong = _raw(got) != _raw(expected)
    if any_nan:
        with np.errstate(invalid="ignore"):
            wrong &= ~(np.isnan(got) & np.isnan(expected))
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} differ, first at {np.argwhere(wrong)[0]}: "
        f"{got[wrong][:4]} against {expected[wrong][:4]}"
    )


def assert_written(memory, expected, *, any_nan=False):
    """Memory that was `poisoned` holds `expected`, zeros as padding, and poison everywhere else."""
    desc = memory.desc
    assert_same(unpack(memory), expected, any_nan=any_nan)
    wanted = np.full_like(memory.buffer, POISON)
    _elements(wanted, desc)[offsets(desc, padded=True)] = bytes(desc.dtype.itemsize)
    _elements(wanted, desc)[offsets(desc)] = _raw(unpack(memory))
    wrong = np.flatnonzero(memory.buffer != wanted)
    assert not wrong.size, f"bytes {wrong[:8]} of the padding or the gaps of {desc} are wrong"


def _along(values, dim, rank):
    return np.reshape(values, [np.size(values) if d == dim % rank else 1 for d in range(rank)])


def _raw(x):
    """Elements as opaque bytes, which no copy can alter, be they signalling NaNs."""
    return x.view(f"V{x.itemsize}")


def _elements(buffer, desc):
    return buffer[: desc.nbytes].view(f"V{desc.dtype.itemsize}")


def _parameters(quant, rank):
    quant = quant or Quantization()
    return (_along(values, quant.axis or 0, rank) for values in (quant.scale, quant.zero_point))


def _saturated(whole, dtype):
    # Python compares integers and floats exactly, whatever their size.
    limits = np.iinfo(dtype)
    return np.clip(whole.astype(object), limits.min, limits.max).astype(dtype)
