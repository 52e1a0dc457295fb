"""Run a problem here and on the reference, in each way that a primitive can be called."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from memory import Memory, MemoryDesc
from primitives.dispatch.operation import OpDesc
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.engine import Engine, get_engine, read_engine
from primitives.errors import Unimplemented
from primitives.ops.coded import DequantizeDesc, QuantizeDesc
from primitives.ops.indexed import GatherDesc, ScatterDesc
from primitives.runtime.primitive import Primitive
from primitives.testing import samples
from primitives.testing.arena import Arena, Slot

_Caller: TypeAlias = Callable[[Primitive, list[Memory], list[Memory], Memory], object]


def check(
    problem: OpDesc | PrimitiveDesc,
    engine: Engine | str | None = None,
    *,
    seed: int = 0,
    expected: Callable[..., Any] | None = None,
) -> None:
    """Check one problem: an operation on `engine`, or a primitive descriptor on its own engine.

    The reference is the operation's last, most general implementation on the reference engine.
    One with run-time dims is called with sizes and strides that are drawn from the seed.
    Every byte must agree, padding and gaps too, but for the payloads of computed NaNs.

    For a new operation that reference is its own, so also say what is `expected`: a function that
    takes each source as an array, and returns the destination's or a list of them. Where an array
    is masked, the destination must stay as it was.
    """
    pd = problem.init(engine) if isinstance(problem, OpDesc) else problem
    if expected is not None:
        _check_meaning(pd, seed, expected)
    rng = random.Random(f"{pd} {seed}")
    for op in [samples.call(pd, rng) for _ in range(2)] if pd.runtime_dims else [pd.op]:
        for how, arena, call in _calls(op, pd.scratchpad.nbytes):
            compare(pd, arena, seed, f"{how}, as {op}" if pd.runtime_dims else how, call, op)


def _check_runtime_dims(
    op: OpDesc, engine: Engine, choices: Sequence[type[PrimitiveDesc]], seed: int
) -> None:
    """Check a problem with some of its dims left to the call, unless something refuses that."""
    rng, rank = random.Random(f"{op} {seed}"), op.srcs[0].ndim
    dims = tuple(sorted(rng.sample(range(rank), rng.choice((1, 1, min(rank, 2))))))
    with contextlib.suppress(Unimplemented):
        check(op._dispatch(engine, choices, dims), seed=seed)


def check_engine(engine: Engine | str, *, count: int = 200, seed: int = 0) -> None:
    """Check an engine's memory and streams, and then `count` problems of every built-in kind."""
    engine = read_engine(engine)
    _check_memory(engine)
    for op in samples.problems(count=count, seed=seed):
        check(op, engine, seed=seed)
        _check_runtime_dims(op, engine, op.implementations, seed)
    for op, function in samples.fused(count=count // 4, seed=seed):
        with contextlib.suppress(Unimplemented):  # For an engine that takes no terms.
            check(op, engine, seed=seed, expected=function)
    declared = GatherDesc, ScatterDesc, QuantizeDesc, DequantizeDesc
    for more in itertools.chain(
        *[samples.problems(operation, count=count // 4, seed=seed) for operation in declared],
        samples.narrow(count=count // 4, seed=seed),
    ):
        with contextlib.suppress(Unimplemented):
            check(more, engine, seed=seed)
        _check_runtime_dims(more, engine, more.implementations, seed)


def check_implementation(
    operation: type[OpDesc],
    implementation: type[PrimitiveDesc],
    problems: Iterable[OpDesc] | None = None,
    *,
    engine: Engine | str | None = None,
    seed: int = 0,
) -> int:
    """Check an implementation, registered or not, on those problems that it accepts.

    They default to seeded ones of a built-in operation. It returns how many were accepted, and
    fails if none was.
    """
    engine, accepted, reason = read_engine(engine), 0, "there were no problems"
    for op in samples.problems(operation, seed=seed) if problems is None else problems:
        if not isinstance(op, operation):
            raise TypeError(f"{op!r} is no {operation.__name__}")
        try:
            pd = op._dispatch(engine, [implementation])
        except Unimplemented as refusal:
            reason = str(refusal)
            continue
        check(pd, seed=seed)
        _check_runtime_dims(op, engine, [implementation], seed)
        accepted += 1
    if not accepted:
        raise AssertionError(f"{implementation.name} accepted nothing to check: {reason}")
    return accepted


def _execute(primitive: Primitive, srcs: list[Memory], dsts: list[Memory], _: Memory) -> None:
    primitive.execute(srcs, dsts)


def _with_scratchpad(
    primitive: Primitive, srcs: list[Memory], dsts: list[Memory], scratchpad: Memory
) -> None:
    primitive.execute(srcs, dsts, scratchpad=scratchpad)


def _on_a_stream(primitive: Primitive, srcs: list[Memory], dsts: list[Memory], _: Memory) -> None:
    stream = primitive.pd.engine.stream()
    primitive.bind(srcs, dsts, stream=stream)()
    stream.wait()


def _in_parts(primitive: Primitive, srcs: list[Memory], dsts: list[Memory], _: Memory) -> None:
    for part in reversed(primitive.bind(srcs, dsts).parts(3)):
        part()


def _calls(op: OpDesc, scratch: int) -> Iterator[tuple[str, Arena, _Caller]]:
    yield "on aligned buffers", Arena(op, 0), _execute
    yield "unaligned, with a scratchpad", Arena(op, scratch, "byte"), _with_scratchpad
    yield "one element into the buffers, on a stream", Arena(op, 0, "element"), _on_a_stream
    yield "in parts", Arena(op, 0), _in_parts

    arena = Arena(op, 0)
    first = arena.dsts[0].start
    arena.srcs[0] = Slot(op.srcs[0], first + op.srcs[0].dtype.itemsize)
    yield "with source 0 overlapping the destination", arena, _execute

    arena = Arena(op, 0)
    for (i, _), window in list(op._problem.windows.items())[::2] if len(op.dsts) == 1 else ():
        if window.is_whole_source and window.image.size and not op.srcs[i].overlaps_itself:
            arena.srcs[i] = Slot(window.image, first)
    yield "with sources in their own windows", arena, _execute


def compare(
    pd: PrimitiveDesc,
    arena: Arena,
    seed: int = 0,
    how: str = "when run",
    call: _Caller = _execute,
    op: OpDesc | None = None,
) -> None:
    """Make one call on an engine's copy of the arena, and the plainest on the reference's."""
    op = op or pd.op
    reference = op._dispatch(get_engine("reference"), op.implementations[::-1])
    expected = _outcome(reference, arena, seed, _execute)
    try:
        got = _outcome(pd, arena, seed, call)
    except MemoryError:
        raise
    except Exception as error:
        raise AssertionError(f"{pd}, {how}: {error!r}\n{pd.explain()}") from error
    if faults := list(arena.differences(got.buffer, expected.buffer)):
        raise AssertionError(f"{pd}, {how}: {'; '.join(faults)}\n{pd.explain()}")


def _check_meaning(pd: PrimitiveDesc, seed: int, expected: Callable[..., Any]) -> None:
    arena = Arena(pd.op, 0)
    before, after = arena.fill(seed), _outcome(pd, arena, seed, _execute)
    with np.errstate(all="ignore"):  # The sources hold any bits at all.
        results = expected(*[src.values(before) for src in arena.srcs])
    many = pd.op.many_dsts or len(pd.dsts) > 1
    if len(results := list(results) if many else [results]) != len(pd.dsts):
        raise AssertionError(f"{pd} has {len(pd.dsts)} destinations, but {len(results)} expected")
    for i, (dst, result) in enumerate(zip(arena.dsts, results, strict=True)):
        got, wanted = dst.values(after), np.asarray(result)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise AssertionError(
                f"{pd}: destination {i} is {got.shape} {got.dtype}, "
                f"but {wanted.shape} {wanted.dtype} is expected"
            )
        bits = f"V{got.itemsize}"
        kept = np.ma.getmaskarray(result)
        wanted = np.where(kept, dst.values(before).view(bits), wanted.view(bits)).view(got.dtype)
        with np.errstate(invalid="ignore"):
            wrong = (got.view(bits) != wanted.view(bits)) & ((got == got) | (wanted == wanted))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"{pd}: destination {i} has {got[at]} at index {at}, but {wanted[at]} is expected"
            )


def _outcome(pd: PrimitiveDesc, arena: Arena, seed: int, call: _Caller) -> Memory:
    memory = pd.engine.upload(arena.fill(seed))
    srcs, dsts = ([slot.within(memory) for slot in slots] for slots in (arena.srcs, arena.dsts))
    call(pd.build(), srcs, dsts, arena.scratchpad.within(memory))
    return pd.engine.download(memory)


def _check_memory(engine: Engine) -> None:
    desc, stream = MemoryDesc((3, 5, 7), "u8", "aBc4b"), engine.stream()
    memory, host = engine.allocate(desc), Memory(desc)
    if (memory.desc, memory.device) != (desc, engine.device):
        raise AssertionError(f"{engine} allocates {memory} for {desc}")
    if engine.download(memory).buffer.any():
        raise AssertionError(f"{engine} allocates memory that is not zeroed")
    host.buffer[:] = np.arange(desc.nbytes)
    engine.upload(host, memory, stream=stream)
    back = engine.download(memory, Memory(desc), stream=stream)
    stream.wait()
    if not np.array_equal(back.buffer, host.buffer):
        raise AssertionError(f"{engine} downloads other bytes than it has uploaded")
