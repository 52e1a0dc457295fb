"""The checks on the arguments of an execution. Every engine's errors are worded here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from memory import Memory, MemoryDesc
from memory.regions import find_overlap, overlap
from primitives.stream import Stream

if TYPE_CHECKING:
    from primitives.primitive_desc import PrimitiveDesc


class Arguments(NamedTuple):
    """Arguments that passed."""

    srcs: list[Memory]
    dsts: list[Memory]
    scratchpad: Memory | None
    #: The `(src, dst)` pairs between which nothing needs to move.
    in_place: frozenset[tuple[int, int]]
    #: The sources that must be copied aside before a destination is written.
    overlapping: list[int]


def check_arguments(
    pd: PrimitiveDesc, given_srcs: Any, given_dsts: Any, scratchpad: Any, stream: Stream | None
) -> Arguments:
    """Refuse arguments that do not suit `pd`, and find out how the rest lie to one another."""
    device = pd.engine.device
    if stream is not None and not isinstance(stream, Stream):
        raise TypeError(f"stream must come from engine.stream(), not be a {type(stream).__name__}")
    if stream is not None and stream.device != device:
        raise ValueError(f"the stream is on {stream.device}, but the engine is on {device}")
    srcs = _memories("source", given_srcs, len(pd.srcs), device)
    dsts = _memories("destination", given_dsts, len(pd.dsts), device)
    for i, (dst, expected) in enumerate(zip(dsts, pd.dsts, strict=True)):
        _require_match(_name("destination", i, dsts), dst.desc, expected)
        if dst.readonly:
            raise ValueError(f"{_name('destination', i, dsts)} is read-only")
    if pair := find_overlap(dsts):
        raise ValueError(f"destination {pair[0]} overlaps destination {pair[1]}")

    touching = [(i, j) for i, s in enumerate(srcs) for j, d in enumerate(dsts) if overlap(s, d)]
    in_place = frozenset(_in_place(pd, srcs, dsts) if touching and pd.plan else ())
    resident = {i for i, _ in in_place if len(dsts) == 1}
    for i, (src, expected) in enumerate(zip(srcs, pd.srcs, strict=True)):
        if i not in resident:
            _require_match(_name("source", i, srcs), src.desc, expected)
    overlapping = sorted({i for i, j in touching if (i, j) not in in_place})

    if scratchpad is not None:
        if isinstance(scratchpad, bytes | bytearray | memoryview):
            scratchpad = np.asarray(memoryview(scratchpad))
        scratchpad = _memory("the scratchpad", scratchpad, device)
        pd.scratchpad.require_fit(scratchpad)
        _require_apart(pd, scratchpad, srcs, dsts)
    return Arguments(srcs, dsts, scratchpad, in_place, overlapping)


def _name(role: str, index: int, among: Sequence[object]) -> str:
    return f"{role} {index}" if len(among) > 1 else f"the {role}"


def _memories(role: str, given: Any, count: int, device: str) -> list[Memory]:
    if isinstance(given, Iterator):
        given = list(given)
    elif not isinstance(given, list | tuple):
        if count > 1:
            raise TypeError(f"expected a list of {count} {role}s, not {type(given).__name__}")
        given = [given]
    if len(given) != count:
        raise ValueError(f"the number of {role}s is {len(given)}, but the primitive takes {count}")
    return [_memory(_name(role, i, given), x, device) for i, x in enumerate(given)]


def _memory(name: str, given: Any, device: str) -> Memory:
    try:
        memory = given if isinstance(given, Memory) else Memory.from_array(given)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if memory.device != device:
        raise ValueError(f"{name} is on {memory.device}, but the engine is on {device}")
    return memory


def _require_match(name: str, got: MemoryDesc, expected: MemoryDesc) -> None:
    if got is not expected and not got.matches(expected):
        raise ValueError(f"{name} has {_difference(got, expected)} ({got} against {expected})")


def _difference(got: MemoryDesc, expected: MemoryDesc) -> str:
    def against(what: str, value: object, wanted: object, where: str = "") -> str:
        return f"{what} {value}{where}, but its descriptor has {wanted}"

    if got.dtype is not expected.dtype:
        return against("type", got.dtype, expected.dtype)
    if got.ndim == expected.ndim:
        for dim, (n, wanted) in enumerate(zip(got.dims, expected.dims, strict=True)):
            if n != wanted:
                return against("size", n, wanted, f" in dim {dim}")
    elif [n for n in got.dims if n != 1] != [n for n in expected.dims if n != 1]:
        return against("dims", got.dims, expected.dims)
    if got.inner_blocks != expected.inner_blocks:
        return against("inner blocks", got.inner_blocks, expected.inner_blocks)
    for dim, (n, stride, wanted) in enumerate(
        zip(got.outer_dims, got.strides, expected.strides, strict=False)
    ):
        if got.ndim == expected.ndim and n > 1 and stride != wanted:
            return against("stride", stride, wanted, f" in dim {dim}")
    return against("strides", got.strides, expected.strides)


def _in_place(
    pd: PrimitiveDesc, srcs: list[Memory], dsts: list[Memory]
) -> Iterator[tuple[int, int]]:
    """The pairs whose one box has the same addresses on both sides."""
    boxes = [(box.src, box.dst) for box in pd.op.placements()]
    if len(set(boxes)) < len(boxes):
        return
    for box, src_window, dst_window in pd.op.windows:
        src, dst, declared = srcs[box.src], dsts[box.dst], pd.srcs[box.src]
        itemsize = declared.dtype.itemsize
        src_at = src.origin + (src_window.offset - declared.offset) * itemsize
        dst_at = dst.origin + (dst_window.offset - pd.dsts[box.dst].offset) * itemsize
        # A whole source may come as its window, whatever layout it was described with.
        layout = src.desc if src_window is declared else src_window
        if src_at == dst_at and layout.matches(dst_window):
            if layout is src.desc or src.desc.matches(declared):
                yield box.src, box.dst


def _require_apart(
    pd: PrimitiveDesc, scratchpad: Memory, srcs: list[Memory], dsts: list[Memory]
) -> None:
    if not pd.scratchpad.nbytes:
        return
    used = MemoryDesc((pd.scratchpad.nbytes,), "u8")
    scratchpad = scratchpad.view(used, byte_offset=scratchpad.origin - scratchpad.ptr)
    for role, memories in ("source", srcs), ("destination", dsts):
        for i, memory in enumerate(memories):
            if overlap(scratchpad, memory):
                raise ValueError(f"the scratchpad overlaps {_name(role, i, memories)}")
