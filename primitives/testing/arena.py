"""All the tensors of a call in one buffer of noise, where a stray write cannot hide."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memory import DataType, Memory, MemoryDesc
from memory.common.checks import Array
from memory.dtypes import INTEGERS, REALS
from memory.interop.buffers import ALIGNMENT
from primitives.dispatch.operation import OpDesc
from primitives.ops.coded import DequantizeDesc, QuantizeDesc
from primitives.ops.indexed import GatherDesc, ScatterDesc
from primitives.ops.reorder import ReorderDesc

_GUARD = 4 * ALIGNMENT


class Slot(NamedTuple):
    """A tensor, and the byte at which its buffer starts."""

    desc: MemoryDesc
    start: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.desc.nbytes)

    def within(self, memory: Memory) -> Memory:
        return memory.view(self.desc, byte_offset=self.start)

    def values(self, memory: Memory) -> Array:
        """The tensor as a new row-major array."""
        unpack = ReorderDesc(self.desc, MemoryDesc(self.desc.dims, self.desc.dtype))
        return np.array(unpack.init("reference").build().execute(self.within(memory)))


class Arena:
    """Slots with guards between them. Each is aligned, or one `skew` (byte or element) off."""

    def __init__(self, op: OpDesc, scratch: int, skew: str | None = None) -> None:
        self.op, self._skew, self._end = op, skew, 0
        self.dsts = [self._add(desc) for desc in op.dsts]
        self.srcs = [self._add(desc) for desc in op.srcs]
        self.scratchpad = self._add(MemoryDesc((scratch,), DataType.u8))

    def _add(self, desc: MemoryDesc) -> Slot:
        start = self._end + -self._end % ALIGNMENT + _GUARD
        slot = Slot(desc, start + {None: 0, "byte": 1, "element": desc.dtype.itemsize}[self._skew])
        self._end = slot.span.stop
        return slot

    def fill(self, seed: int) -> Memory:
        """Host memory for all of it."""
        rng = np.random.default_rng(seed)
        memory = Memory(MemoryDesc((self._end + _GUARD,), DataType.u8))
        memory.buffer[:] = np.frombuffer(rng.bytes(memory.buffer.size), np.uint8)
        for desc, span in ((src.desc, src.span) for src in self.srcs if src.desc.dtype in REALS):
            # Noise alone would nearly always saturate, and never tie.
            some = memory.buffer[span].view(desc.dtype.numpy)[rng.integers(2) :: 2]
            halves = rng.integers(0 if some.dtype.kind == "u" else -250, 250, min(some.size, 4099))
            some[:] = np.resize((halves / 2).astype(some.dtype), some.size)
        if isinstance(self.op, QuantizeDesc):
            _fill_with_weights(memory.buffer[self.srcs[0].span].view(self.op.src.dtype.numpy), rng)
        if isinstance(op := self.op, GatherDesc | ScatterDesc):
            # Those of a scatter differ, since a device may take either of two equal ones.
            scatters = isinstance(op, ScatterDesc)
            size = (op.dst if scatters else op.src).dims[op.axis]
            chosen = rng.choice(size, op.indices.size, not scatters) if op.indices.size else 0
            np.asarray(self.srcs[1].within(memory))[:] = chosen - size * (
                rng.random(op.indices.size) < 0.2
            )
        return memory

    def differences(self, got: Array, expected: Array) -> Iterator[str]:
        """How two outcomes differ, the scratchpad and the payloads of computed NaNs aside."""
        wrong = got != expected
        wrong[self.scratchpad.span] = False
        for i, dst in enumerate(self.dsts):
            dtype = dst.desc.dtype
            ours, theirs = (x[dst.span].view(dtype.numpy) for x in (got, expected))
            bad = wrong[dst.span].reshape(-1, dtype.itemsize)
            computes = self.op._quant_params is not None or isinstance(self.op, DequantizeDesc)
            if computes and dtype not in INTEGERS and bad.any():
                with np.errstate(invalid="ignore"):
                    bad[np.isnan(ours) & np.isnan(theirs)] = False
            if bad.any():
                at = int(bad.any(axis=1).argmax())
                yield (
                    f"destination {i} has {ours[at]} ({_hex(ours, at)}) at offset {at}, "
                    f"but the reference has {theirs[at]} ({_hex(theirs, at)})"
                )
                bad[:] = False
        for i, src in enumerate(self.srcs):
            if wrong[src.span].any():
                yield f"source {i} was written to"
                wrong[src.span] = False
        if wrong.any():
            yield f"{wrong.sum()} bytes outside every tensor were written"


def _fill_with_weights(x: Array, rng: np.random.Generator) -> None:
    """Noise would leave each group to its one huge value. These tie, and a few are still noise."""
    size = rng.choice((1, 1, 0.02, 300, 1e-37, 1e-41, 1e37))
    with np.errstate(all="ignore"):
        values = (size * rng.standard_normal(x.size)).astype(DataType.bf16.numpy).astype(x.dtype)
    values[: rng.choice((0, 0, 70))] = 0
    np.copyto(x, values, where=rng.random(x.size) >= rng.choice((0, 0, 0.003, 0.3)))


def _hex(elements: Array, at: int) -> str:
    return "0x" + elements[at : at + 1].tobytes()[::-1].hex()
