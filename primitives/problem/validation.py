"""The checks that operations make on their descriptors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from memory import MemoryDesc
from memory.common.checks import MAX_TENSORS, at_most, name_among, require_type
from memory.geometry.tags import spell_tag


def read_descs(role: str, descs: Iterable[MemoryDesc]) -> tuple[MemoryDesc, ...]:
    """The descriptors of an operation's sources or destinations, one at least."""
    if (
        type(descs) in (list, tuple)
        and len(found := tuple(descs)) <= MAX_TENSORS
        and {*map(type, found)} == {MemoryDesc}
    ):
        return found
    rule = f"an operation has 1 to {{:,}} {role}s"
    try:
        found = at_most(MAX_TENSORS, descs, rule)
    except TypeError:
        raise TypeError(
            f"the {role}s must be a sequence of MemoryDesc, not {type(descs).__name__}"
        ) from None
    if not found:
        raise ValueError(f"{rule.format(MAX_TENSORS)}, not 0")
    for i, desc in enumerate(found):
        if not isinstance(desc, MemoryDesc):
            require_type(name_among(role, i, found), desc, MemoryDesc)
    return found


def require_dims(
    name: str, dims: Sequence[int], other: str, expected: Sequence[int], free: int | None = None
) -> None:
    """Refuse `dims` that differ from those `expected`, except in the dim `free`."""
    if dims == expected:
        return
    if len(dims) != len(expected):
        raise ValueError(f"{name} has {len(dims)} dims, but {other} has {len(expected)}")
    for dim, (n, wanted) in enumerate(zip(dims, expected, strict=True)):
        if n != wanted and dim != free:
            raise ValueError(f"{name} has size {n} in dim {dim}, but {other} has {wanted}")


def require_writable(name: str, dst: MemoryDesc) -> None:
    """Refuse a destination in which two indices share an address."""
    if dst.overlaps_itself:
        raise ValueError(
            f"{name} overlaps itself: dims {dst.dims} have strides {dst.strides}{_remedy(dst)}"
        )


def _remedy(dst: MemoryDesc) -> str:
    if sorted(dst.strides) == [*range(dst.ndim)] and dst.strides not in ((0,), (0, 1)):
        return (
            f". Numbers are read as strides, not as an order of axes: give that order as the tag "
            f"{spell_tag(dst.strides, ())!r}, or permute the axes with x.transpose{dst.strides}"
        )
    return ". A broadcast view cannot be written: allocate the array" * (0 in dst.strides)
