"""The passes of a low-bit format over each tile.

    encode:  [stage the floats]  range, scale  [store the scales]  round  [pack the codes]
    decode:  [unpack the codes]  [load the scales]  multiply  [store the floats]

A kernel takes f32 or bf16 in contiguous rows, and codes of a byte. Whatever lies otherwise is
staged by ordinary passes. A tile holds its groups, so the source is read once. Where it cannot, and
for a whole tensor's scale, the ranges are gathered first, ahead of a barrier.
"""

from __future__ import annotations

from collections.abc import Callable

from memory import DataType, MemoryDesc
from memory.common.checks import Ints
from memory.dtypes import CARRIERS, limits
from primitives.engines.cpu.native import RANGES
from primitives.engines.cpu.schedule.box_passes import BoxPasses, Floats, Scaling
from primitives.engines.cpu.schedule.boxes import Operand, View, boxes, fit_a_tile
from primitives.engines.cpu.schedule.groups import Groups
from primitives.engines.cpu.schedule.narrow import WIDER, Mover
from primitives.engines.cpu.schedule.passes import TYPE_CODES
from primitives.plan import Loop, Plan
from primitives.plan.blocks import Block, Field
from primitives.plan.formats import TENSOR_LARGEST, WHOLE, Rule

_F32, _S16, _S32, _U8 = DataType.f32, DataType.s16, DataType.s32, DataType.u8
# In the order of the native `Extremes`.
_EXTREMES = {Rule.RANGE: 1, Rule.Q4_0: 2}


class CodingSchedule:
    """The loop groups of a plan's coding: those ahead of the barrier, and the rest."""

    def __init__(self, plan: Plan, job: Groups) -> None:
        assert plan.coding
        self._coding, self._format = plan.coding, plan.coding.format
        self._job, self._streaming = job, job.streaming
        places = [*enumerate(plan.srcs), *enumerate(plan.dsts)]
        tensors = dict(zip(self._coding.names, places, strict=True))
        self._operands = {name: Operand.of(*tensor) for name, tensor in tensors.items()}
        wide = self._wide = tensors["wide"][1]
        groups = self._groups = self._format._groups(wide.ndim)
        self._scales = tensors.get("scales", tensors["data"])[1]
        self._gathers = self._coding.computes and not fit_a_tile(wide.dims, groups)
        self._scales_tensor = self._coding.rule is Rule.NVFP4
        if block := self._format._block:
            data = self._operands["data"]
            blocks = data._replace(digits=[*data.digits[:-1], ((1, block.nbytes),)])
            halves = {"scales": block.d, "zero_points": block.m}
            self._operands["data"] = blocks
            self._operands |= {
                name: blocks._replace(dtype=DataType.f16, offset=at)
                for name, at in halves.items()
                if at is not None
            }

    def add(self) -> None:
        if self._gathers or self._scales_tensor:
            groups = self._groups if self._gathers else (WHOLE,) * self._wide.ndim
            self._each(self._wide, groups, False, self._gather)
        self._job.builder.barrier()
        whole = self._coding.computes and not self._gathers
        passes = self._encode if self._coding.encodes else self._decode
        self._each(self._wide, self._groups, whole, passes)
        ones = (1,) * self._wide.ndim
        if self._gathers:  # Many tiles share a group, so its scale has a tile of its own.
            self._each(self._scales, ones, True, self._store_gathered)
        if self._scales_tensor:
            self._each(MemoryDesc(ones, _F32), ones, True, self._store_tensor_scale)

    def _each(
        self, wide: MemoryDesc, groups: Ints, whole: bool, add_passes: Callable[[BoxPasses], None]
    ) -> None:
        for box in boxes(wide, groups, whole, self._job.processor.l1 // 8):
            add_passes(tile := BoxPasses(box, Mover(self._job)))
            tile.mover.finish(box.counts, box.size)

    # Encoding

    def _gather(self, tile: BoxPasses) -> None:
        arrays = self._range(tile, self._floats(tile))
        for array, ranges in zip(arrays, self._ranges(), strict=False):
            for nest in tile.groups.nests(ranges, array, _S32, loads=False):
                tile.mover.add_rows("merge ranges", "merge", nest, 4)

    def _encode(self, tile: BoxPasses) -> None:
        format, rule, floats = self._format, self._coding.rule, self._floats(tile)
        if rule is Rule.GIVEN:
            scales, zeros = self._given(tile)
        else:
            scales, zeros = self._gathered(tile) if self._gathers else self._range(tile, floats)
        factors = self._scale(tile, scales, zeros)
        if rule is not Rule.GIVEN and not self._gathers:
            self._store_scales(tile, scales, zeros)

        how = (
            Scaling.MULTIPLY
            if self._inverts
            else Scaling.DIVIDE_ADD
            if format.zero_point
            else Scaling.DIVIDE
        )
        data, code = self._operands["data"], _staged_type(format.dtype, CARRIERS)
        if format.dtype is DataType.f4_e2m1:  # Its codes are staged as they are stored.
            data, code = data._replace(dtype=DataType.u4), format.dtype
        held = _U8 if format._block or code is DataType.f4_e2m1 else code
        direct = tile.box.direct(data) if data.dtype is held and not format._block else None
        codes = direct or tile.stage(held)
        tile.scaled(floats, codes, factors, zeros, rule if format._block else code, how)
        if format._block:
            self._store_blocks(
                tile, data._replace(offset=format._block.codes.parts[0][0].byte), codes
            )
        elif not direct:
            tile.store(tile.box, data, codes.offset, held)

    def _store_blocks(self, tile: BoxPasses, data: Operand, codes: View) -> None:
        (nest,) = tile.groups.nests(data, codes.offset, _U8, loads=False, itemsize=32)
        if self._coding.rule is Rule.Q4_0:
            tile.mover.add_rows("fold", "fold", nest, 16)
        else:
            tile.mover.move(nest._replace(inner=(*nest.inner, Loop(32, 1, 1))))

    @property
    def _inverts(self) -> bool:
        """Whether codes come from a product with the scale's reciprocal, and not a quotient."""
        return bool(self._format.name) and self._coding.computes

    def _floats(self, tile: BoxPasses) -> Floats:
        wide = self._operands["wide"]
        if direct := wide.dtype in (_F32, DataType.bf16) and tile.box.direct(wide):
            return Floats(direct, wide.dtype, True)
        staged = tile.stage(_F32)
        tile.load(tile.box, wide, staged.offset, _F32)
        return Floats(staged, _F32, True)

    def _range(self, tile: BoxPasses, floats: Floats) -> tuple[int, int]:
        arrays, extremes = (tile.array(), tile.array()), _EXTREMES.get(self._coding.rule, 0)
        groups = tile.grouped(floats.view, tile.box.staged(arrays[0], 0), floats.dtype, *arrays)
        tile.mover.add("range", "range", *groups, extremes)
        return arrays

    def _ranges(self) -> list[Operand]:
        """What is gathered: the magnitudes, or those above zero and those below."""
        counts = tuple(map(int, self._scales.dims)) if self._gathers else (1,) * self._wide.ndim
        desc = MemoryDesc(counts, _S32)
        offsets = [0, desc.nbytes][: 1 + (self._coding.rule is Rule.RANGE)]
        return [Operand.of(RANGES, desc)._replace(offset=offset) for offset in offsets]

    def _gathered(self, tile: BoxPasses) -> tuple[int, int]:
        arrays = tile.array(), tile.array()
        for array, ranges in zip(arrays, self._ranges(), strict=False):
            tile.load(tile.groups, ranges, array, _S32)
        return arrays

    def _scale(self, tile: BoxPasses, scales: int, zeros: int) -> int:
        format, rule, factors = self._format, self._coding.rule, tile.array()
        largest = 127 if rule is Rule.Q8_0 else int(limits(format.dtype)[1])
        whole = self._tensor_scale(tile) if self._scales_tensor else factors
        stored = TYPE_CODES[CARRIERS.get(format.scale_dtype, format.scale_dtype)]
        numbers = largest, tile.groups.size, scales, zeros, factors, whole
        tile.mover.add("scale", "scale", int(rule), stored, self._inverts, numbers)
        return factors

    def _tensor_scale(self, tile: BoxPasses) -> int:
        array, unused = tile.array(1), tile.array(1)
        tile.load_one(self._ranges()[0], array)
        numbers = TENSOR_LARGEST, 1, array, unused, unused, unused
        tile.mover.add("scale", "scale", int(Rule.LARGEST), TYPE_CODES[_F32], False, numbers)
        return array

    def _store_scales(self, tile: BoxPasses, scales: int, zeros: int) -> None:
        for name, array in ("scales", scales), ("zero_points", zeros):
            if name in self._operands:
                tile.store(tile.groups, self._operands[name], array, _F32)

    def _store_gathered(self, tile: BoxPasses) -> None:
        self._scale(tile, *(arrays := self._gathered(tile)))
        self._store_scales(tile, *arrays)

    def _store_tensor_scale(self, tile: BoxPasses) -> None:
        dst = self._operands["tensor_scale"]._replace(digits=[((1, 0),)] * self._wide.ndim)
        tile.store(tile.box, dst, self._tensor_scale(tile), _F32)

    # Decoding

    def _given(self, tile: BoxPasses) -> tuple[int, int]:
        arrays = tile.array(), tile.array()
        for name, array in zip(("scales", "zero_points"), arrays, strict=True):
            if name in self._operands:
                tile.load(tile.groups, self._operands[name], array, _F32)
        return arrays

    def _decode(self, tile: BoxPasses) -> None:
        format, data, wide = self._format, self._operands["data"], self._operands["wide"]
        (scales, zeros), shares = self._given(tile), 1
        how = Scaling.SUBTRACT_MULTIPLY if format.zero_point else Scaling.MULTIPLY
        if block := format._block:
            codes, code = tile.box.staged(tile.unpack(data, block, block.codes), 2), _S16
            if block.scales:
                shares, scales = block.scales.size, self._times(tile, block, block.scales, scales)
            if block.mins:
                zeros = self._times(tile, block, block.mins, zeros)
            if block.m is not None:
                how = Scaling.MULTIPLY_SUBTRACT if block.mins else Scaling.MULTIPLY_ADD
        else:
            code = _staged_type(format.dtype, WIDER)
            there = tile.box.direct(data) if data.dtype is code else None
            codes = there or tile.stage(code)
            if not there:
                tile.load(tile.box, data, codes.offset, code)
        if "tensor_scale" in self._operands:
            tile.load_one(self._operands["tensor_scale"], whole := tile.array(1))
            tile.multiply(scales, _F32, whole, 1, tile.groups.size, scales := tile.array())

        dtype = wide.dtype if wide.dtype is DataType.bf16 else _F32
        direct = tile.box.direct(wide) if wide.dtype is dtype and not self._streaming else None
        floats = Floats(direct or tile.stage(dtype), dtype, False)
        tile.scaled(floats, codes, scales, zeros, code, how, shares)
        if not direct:
            tile.store(tile.box, wide, floats.view.offset, dtype, self._streaming)

    def _times(self, tile: BoxPasses, block: Block, field: Field, factors: int) -> int:
        """A block's small scales are codes too, and its f16 is their scale."""
        products, blocks = tile.array(tile.groups.size * field.size), tile.groups.size
        codes = tile.unpack(self._operands["data"], block, field)
        tile.multiply(codes, _S16, factors, blocks, field.size, products)
        return products


def _staged_type(codes: DataType, wider: dict[DataType, DataType]) -> DataType:
    """Codes of more than a byte go through f32."""
    return wider.get(codes, codes) if codes.itemsize == 1 else _F32
