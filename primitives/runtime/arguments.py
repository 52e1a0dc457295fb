"""The checks on the arguments of an execution. Every engine's errors are worded here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from memory import Memory, MemoryDesc
from memory.common.checks import about, name_among
from memory.interop import dlpack
from memory.interop.buffers import HOST
from primitives.engine import Engine
from primitives.engine.stream import Stream, require_stream
from primitives.problem.problem import Problem
from primitives.problem.runtime_dims import Fit
from primitives.runtime.aliasing import distance, find_overlap, overlap
from primitives.runtime.compiled import Compiled


class Arguments(NamedTuple):
    """Arguments that passed."""

    srcs: list[Memory]
    dsts: list[Memory]
    scratchpad: Memory | None
    #: The `(src, dst)` pairs between which nothing needs to move.
    in_place: frozenset[tuple[int, int]]
    #: The sources that must be copied aside before a destination is written, and whether each
    #: matches its descriptor. One that does not has come as its own window.
    overlapping: list[tuple[int, bool]]
    #: With run-time dims, the problem as this call has it.
    fit: Fit | None


def check_arguments(
    problem: Problem,
    compiled: Compiled,
    given_srcs: Any,
    given_dsts: Any,
    scratchpad: Any,
    stream: Stream | None,
) -> Arguments:
    """Refuse arguments that do not suit the problem, and find how the rest lie to each other."""
    engine = compiled.engine
    require_stream(stream, engine.device)
    srcs = read_memories("source", given_srcs, len(problem.srcs), engine, stream)
    dsts = read_memories("destination", given_dsts, len(problem.dsts), engine, stream)
    memories, fit, described = srcs + dsts, None, problem
    if runtime := compiled.runtime:
        memories = [_viewed(x, runtime.aligned(i, x.desc)) for i, x in enumerate(memories)]
        problem = (fit := runtime.fit([x.desc for x in memories])).problem
    for i, (x, desc) in enumerate(zip(memories, problem.srcs + problem.dsts, strict=True)):
        if x.desc.dims != desc.dims and x.desc.matches(desc):
            # They differ in dims of size 1, which a plug-in's kernel should not have to mind.
            memories[i] = x.view(desc._at(x.desc.offset))
    srcs, dsts = memories[: len(srcs)], memories[len(srcs) :]
    for j, (dst, declared) in enumerate(zip(dsts, problem.dsts, strict=True)):
        if dst.desc is not declared and not dst.desc.matches(declared):
            raise _mismatch(
                name_among("destination", j, dsts), dst.desc, declared, described.dsts[j]
            )
        if dst.readonly:
            raise ValueError(f"{name_among('destination', j, dsts)} is read-only")
    if pair := find_overlap(dsts):
        raise ValueError(f"destination {pair[0]} overlaps destination {pair[1]}")
    in_place, overlapping = _relate(problem, described, compiled.plan is not None, srcs, dsts)
    if scratchpad is not None:
        if isinstance(scratchpad, bytes | bytearray | memoryview):
            scratchpad = np.asarray(memoryview(scratchpad))
        scratchpad = _memory("the scratchpad", scratchpad, engine, stream)
        compiled.scratchpad._require_fit(scratchpad)
        _require_apart(compiled.scratchpad.nbytes, scratchpad, srcs, dsts)
    return Arguments(srcs, dsts, scratchpad, frozenset(in_place), overlapping, fit)


def _viewed(x: Memory, desc: MemoryDesc) -> Memory:
    return x if desc is x.desc else x.view(desc)


def _relate(
    problem: Problem, described: Problem, has_plan: bool, srcs: list[Memory], dsts: list[Memory]
) -> tuple[list[tuple[int, int]], list[tuple[int, bool]]]:
    """The pairs that lie in place, and the sources that a destination would overwrite."""
    in_place, overlapping = [], []
    spans = [(j, dst, dst.origin, *dst.desc.reach) for j, dst in enumerate(dsts)]
    for i, (src, declared) in enumerate(zip(srcs, problem.srcs, strict=True)):
        desc, origin, endangered = src.desc, src.origin, False
        fits = desc is declared or desc.matches(declared)
        first, end = origin + desc.reach[0], origin + desc.reach[1]
        for j, dst, dst_origin, dst_first, dst_end in spans:
            if fits and (end <= dst_origin + dst_first or dst_origin + dst_end <= first):
                continue
            window = problem.windows.get((i, j))
            at_home = window is not None and window.holds(desc, fits, distance(dst, src))
            # Only a plan can leave a part of the work out.
            stays = window is not None and at_home and window.is_copy and has_plan
            # A source may come as its own window, whatever layout it was described with.
            if not fits and not (
                at_home and len(dsts) == 1 and (stays or not declared.overlaps_itself)
            ):
                raise _mismatch(name_among("source", i, srcs), desc, declared, described.srcs[i])
            if stays:
                in_place.append((i, j))
            else:
                endangered = endangered or not fits or overlap(src, dst)
        if endangered:
            overlapping.append((i, fits))
    return in_place, overlapping


def read_memories(
    role: str, given: Any, count: int, engine: Engine, stream: Stream | None
) -> list[Memory]:
    """`count` sources or destinations, on the engine's device."""
    if isinstance(given, list | tuple | Iterator):
        found, number = about(count, given)
    elif count > 1:
        raise TypeError(f"expected a list of {count} {role}s, not {type(given).__name__}")
    else:
        found, number = [given], "1"
    if len(found) != count:
        raise ValueError(f"the number of {role}s is {number}, but the primitive takes {count}")
    for i, x in enumerate(found):
        if not isinstance(x, Memory) or x.device != engine.device:
            found[i] = _memory(name_among(role, i, found), x, engine, stream)
    return found


def _memory(name: str, given: Any, engine: Engine, stream: Stream | None) -> Memory:
    try:
        if isinstance(given, Memory):
            memory = given
        elif engine.device == HOST or not hasattr(given, "__dlpack_device__"):
            memory = Memory.from_array(given)
        else:
            # This engine's stream would mean nothing to a producer on another device.
            here = dlpack.device_of(given) == engine.device
            memory = Memory.from_array(given, stream=engine.dlpack_stream(stream) if here else None)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if memory.device != engine.device:
        raise ValueError(f"{name} is on {memory.device}, but the engine is on {engine.device}")
    return memory


def _mismatch(
    name: str, got: MemoryDesc, expected: MemoryDesc, described: MemoryDesc
) -> ValueError:
    """With run-time dims, what is expected has the call's own numbers wherever they are free."""
    remedy = "Describe it with MemoryDesc.from_array, or reorder it"
    if got.ndim == expected.ndim and got.dims != expected.dims:
        remedy = "Sizes must agree, and may vary only in init()'s runtime_dims"
    difference = _difference(got, expected)
    return ValueError(f"{name} has {difference} ({got} against {described}). {remedy}")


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


def _require_apart(nbytes: int, scratchpad: Memory, srcs: list[Memory], dsts: list[Memory]) -> None:
    if not nbytes:
        return
    used = MemoryDesc((nbytes,), "u8")
    scratchpad = scratchpad.view(used, byte_offset=scratchpad.origin - scratchpad.ptr)
    for role, memories in ("source", srcs), ("destination", dsts):
        for i, memory in enumerate(memories):
            if overlap(scratchpad, memory):
                raise ValueError(f"the scratchpad overlaps {name_among(role, i, memories)}")
