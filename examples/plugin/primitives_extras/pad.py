"""A new operation. It lowers to a plan, so it runs on every engine."""

import operator

import numpy as np

from memory import MemoryDesc
from primitives import General, OpDesc, Placement
from primitives.plan import lower_fill


class GeneralPad(General):
    """The general lowering moves the source, whatever the layouts and types. This adds the rim."""

    def nests(self):
        yield from super().nests()
        op, dst = self.op, self.dst
        element = np.array(op.value, dst.dtype.numpy).tobytes()
        # Two slabs for each dim, which leave out what the slabs of earlier dims have filled.
        for dim, n in enumerate(op.src.dims):
            for start, size in (0, op.before[dim]), (op.before[dim] + n, op.after[dim]):
                dims = (*op.src.dims[:dim], size, *dst.dims[dim + 1 :])
                starts = (*op.before[:dim], start, *[0] * (dst.ndim - dim - 1))
                yield from lower_fill(dst, dims, starts, element)


class PadDesc(OpDesc):
    """Surround `src` with `value`: `before[d]` elements ahead of dim `d`, and `after[d]` behind."""

    name = "pad"
    implementations = (GeneralPad,)

    def __init__(self, src, before, after, dst=None, *, value=0):
        before, after = (tuple(map(operator.index, widths)) for widths in (before, after))
        if not len(before) == len(after) == src.ndim or min(before + after) < 0:
            raise ValueError(f"before and after need {src.ndim} widths each, none negative")
        dims = tuple(map(sum, zip(before, src.dims, after, strict=True)))
        dst = dst or MemoryDesc(dims, src.dtype, src.tag)
        if dst.dims != dims:
            raise ValueError(f"dst has dims {dst.dims}, but the padded source has {dims}")
        self.describe([src], [dst], before=before, after=after, value=value)

    def placements(self):
        yield Placement(0, 0, self.src.dims, (0,) * self.src.ndim, self.before)
