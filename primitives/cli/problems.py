"""Problems in the notation of oneDNN's benchdnn."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence

from memory import MemoryDesc, Quantization
from memory.common.checks import Ints
from memory.geometry.tags import LETTERS
from primitives.ops.concat import ConcatDesc
from primitives.ops.reorder import ReorderDesc

#: Tags that leave the layout to the library.
_OPEN = ("any", "undef")


def concat(
    problem: str, *, stag: str, dtag: str, sdt: str, ddt: str, axis: str, attr_scales: str
) -> ConcatDesc:
    """`problem` is the sources' dims, with colons between them."""
    shapes = [_numbers("dims", dims) for dims in _unnamed(problem).split(":")]
    tags, dtypes = _each("--stag", stag, len(shapes)), _each("--sdt", sdt, len(shapes))
    srcs = list(map(_desc, shapes, dtypes, tags))
    if not re.fullmatch(r"-?[0-9]{1,9}", axis):
        raise ValueError(f"--axis must be an integer, not {reprlib.repr(axis)}")
    scales = _attribute("--attr-scales", attr_scales, [f"msrc{i}" for i in range(len(srcs))], 1)
    quants = [_quantization(scale, 0) for scale in scales]
    op = ConcatDesc(srcs, int(axis), dtype=ddt, src_quant=quants)
    if dtag in _OPEN:
        return op
    return ConcatDesc(srcs, op.axis, _desc(op.dims, ddt, dtag), src_quant=quants)


def reorder(
    problem: str,
    *,
    stag: str,
    dtag: str,
    sdt: str,
    ddt: str,
    strides: str,
    attr_scales: str,
    attr_zero_points: str,
) -> ReorderDesc:
    """`problem` is the dims. An open destination is laid out like the source's tag."""
    dims = _numbers("dims", _unnamed(problem))
    layouts = (sdt, stag), (ddt, stag if dtag in _OPEN else dtag)
    src, dst = (
        MemoryDesc(dims, dtype, _numbers("strides", given)) if given else _desc(dims, dtype, tag)
        for (dtype, tag), given in zip(layouts, _each("--strides", strides, 2), strict=True)
    )
    scales = _attribute("--attr-scales", attr_scales, ["src", "dst"], 1)
    zeros = _attribute("--attr-zero-points", attr_zero_points, ["src", "dst"], 0)
    src_quant, dst_quant = map(_quantization, scales, zeros)
    return ReorderDesc(src, dst, src_quant=src_quant, dst_quant=dst_quant)


def ranked_tag(tag: str, rank: int) -> str:
    """Spell out a tag for `rank` dims. Its `x` stands for the dims after those that it names."""
    if "x" not in tag or tag == "x":
        return tag
    named = max([LETTERS.find(letter) for letter in tag.lower()] + [1]) + 1
    spelled = tag.replace("x", LETTERS[named:rank])
    # Dims that the tensor lacks drop out, with their blocks.
    absent = LETTERS[rank:]
    return re.sub(f"(?<![0-9])[0-9]*[{absent}{absent.upper()}]", "", spelled) if absent else spelled


def _desc(dims: Ints, dtype: str, tag: str) -> MemoryDesc:
    return MemoryDesc(dims, dtype, None if tag in _OPEN else ranked_tag(tag, len(dims)))


def _quantization(scale: float, zero_point: float) -> Quantization | None:
    return None if (scale, zero_point) == (1, 0) else Quantization(scale, zero_point)


def _unnamed(problem: str) -> str:
    return problem.partition("_n")[0]


def _numbers(name: str, text: str) -> Ints:
    numbers = text.split("x")
    if not all(re.fullmatch("[0-9]{1,19}", number) for number in numbers):
        raise ValueError(f"{name} {reprlib.repr(text)} are not numbers with x between, as in 8x3x5")
    return tuple(map(int, numbers))


def _each(option: str, text: str, count: int) -> list[str]:
    entries = text.split(":")
    if len(entries) not in (1, count):
        raise ValueError(f"{option} has {len(entries)} entries, but must have 1 or {count}")
    return entries * (count // len(entries))


def _attribute(option: str, text: str, tensors: Sequence[str], default: float) -> list[float]:
    values = dict.fromkeys(tensors, default)
    for entry in text.split("+") if text else ():
        match = re.fullmatch(r"(\w+):common:(-?[0-9]+(?:\.[0-9]*)?(?:e-?[0-9]+)?)\*?", entry)
        if not match or match[1] not in values:
            raise ValueError(
                f"{option} has {reprlib.repr(entry)}, but takes entries like {tensors[0]}:common:2"
            )
        values[match[1]] = float(match[2])
    return list(values.values())
