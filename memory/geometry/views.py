"""The layouts of a box within a tensor and of a reshaped tensor, or why there is none."""

from __future__ import annotations

import math

from memory.common.checks import Ints
from memory.geometry.layout import block_sizes
from memory.geometry.tags import Blocks


def box_offset(dims: Ints, strides: Ints, blocks: Blocks, box: Ints, starts: Ints) -> int:
    """How far a box lies from the tensor's first element."""
    offset = 0
    for dim, block in enumerate(block_sizes(len(dims), blocks)):
        start, stop = starts[dim], starts[dim] + box[dim]
        if not 0 <= start <= stop <= dims[dim]:
            raise ValueError(f"dim {dim}: {start} to {stop} is not within 0 to {dims[dim]}")
        # A box that shared a block would take its neighbour's elements for padding.
        if 0 not in box and (start % block or (stop % block and stop < dims[dim])):
            raise ValueError(f"dim {dim}: {start} to {stop} cuts through a block of {block}")
        offset += start // block * strides[dim]
    return offset


def resolve_dims(dims: Ints, size: int) -> Ints:
    """`dims` with its -1 worked out, if they hold `size` elements."""
    resolved = dims
    if dims.count(-1) == 1 and (known := -math.prod(dims)) > 0:
        resolved = tuple(size // known if n == -1 else n for n in dims)
    if math.prod(resolved) != size or min(resolved, default=0) < 0:
        raise ValueError(f"dims {dims} do not hold the tensor's {size} elements")
    return resolved


def reshaped(old: Ints, strides: Ints, blocks: Blocks, new: Ints) -> tuple[Ints, Blocks]:
    """The strides and blocks that address a tensor under the dims `new`.

    From the right, it pairs off the shortest runs of old and new dims that hold equally many
    elements. Each old run must be one even stride, which the new run then divides up.
    """
    sizes = block_sizes(len(old), blocks)
    new_strides, moved = [1] * len(new), {}
    i, j = len(old) - 1, len(new) - 1
    while i >= 0:
        if old[i] == 1 and (j < 0 or new[j] != 1):
            if sizes[i] > 1:
                raise ValueError(f"dim {i} is padded to {sizes[i]}, so it cannot be dropped")
            i -= 1
        elif new[j] == 1 and old[i] != 1:
            new_strides[j] = strides[i]
            j -= 1
        else:
            block, moved[i], new_strides[j] = sizes[i], j, strides[i]
            held, wanted, unit = old[i], new[j], strides[i]
            if held != wanted and (held % block or wanted % block):
                raise ValueError(f"dim {i} in blocks of {block} cannot go from {held} to {wanted}")
            while held != wanted:
                if wanted < held:
                    j -= 1
                    new_strides[j] = wanted // block * unit
                    wanted *= new[j]
                    continue
                i -= 1
                if sizes[i] > 1:
                    raise ValueError(f"dim {i} is blocked, so it cannot merge with dim {i + 1}")
                if old[i] > 1 and strides[i] != held // block * unit:
                    raise ValueError(
                        f"dim {i} has stride {strides[i]}, but merging it with dim {i + 1} "
                        f"needs {held // block * unit}"
                    )
                held *= old[i]
            i, j = i - 1, j - 1
    return tuple(new_strides), tuple((moved[dim], size) for dim, size in blocks if dim in moved)
